/** Random link lines, judged by the real host linkers and the stock wrapper. LINK_SEED and LINK_RUNS search further. */

import fc from "fast-check";
import { expect, test } from "vitest";
import { kernelsByArch } from "./support/kernels.js";
import { hip } from "./support/languages.js";
import { OFFLINK, Project } from "./support/project.js";

const seed = Number(process.env.LINK_SEED ?? 7);
const scale = Number(process.env.LINK_RUNS ?? 1);
const UNIT_COUNT = 12;
const ARCHIVE_COUNT = 5;
const REQUESTED = "gfx90a:xnack+,gfx1100";

const index = fc.nat(UNIT_COUNT - 1);
const some = <T>(item: fc.Arbitrary<T>, most: number, least = 0) =>
  fc.uniqueArray(item, { minLength: least, maxLength: most });
const symbols = (most: number, least = 0) => some(fc.nat(9), most, least);

const anyUnit = fc.record({
  strong: symbols(2, 1),
  weak: symbols(1),
  uses: symbols(2),
  usesWeakly: symbols(1),
  deviceUses: fc.oneof(fc.constant([]), fc.constant([]), some(index, 1)),
  archs: fc.constantFrom(...Array(4).fill("gfx90a,gfx1100"), "gfx90a", "gfx90a:xnack+,gfx1100"),
});
const [units, archives] = fc.sample(
  fc.tuple(
    fc.array(anyUnit, { minLength: UNIT_COUNT, maxLength: UNIT_COUNT }),
    fc.array(some(index, 5, 2), { minLength: ARCHIVE_COUNT, maxLength: ARCHIVE_COUNT }),
  ),
  { seed, numRuns: 1, unbiased: true },
)[0];

function sourceOf({ strong, weak, uses, usesWeakly, deviceUses }, n: number): string {
  const callees = deviceUses.filter((other) => other !== n);
  const weakly = usesWeakly.filter((s) => !uses.includes(s) && !strong.includes(s));
  return `extern "C" {
    ${strong.map((s) => `void f${s}() {}`).join(" ")}
    ${weak.map((s) => (strong.includes(s) ? "" : `__attribute__((weak)) void f${s}() {}`)).join(" ")}
    ${uses.map((s) => `void f${s}();`).join(" ")}
    ${weakly.map((s) => `__attribute__((weak)) void f${s}();`).join(" ")}
    void (*host${n}[])() = {${[...uses, ...weakly].map((s) => `f${s}, `).join("")} 0};
    ${callees.map((other) => `__device__ int d${other}(int);`).join(" ")}
    __device__ int d${n}(int v) { return v + ${n}; }
    __global__ void k${n}(int *p) { *p = d${n}(*p) ${callees.map((other) => `+ d${other}(*p)`).join(" ")}; }
  }`;
}

interface Item {
  args: string[];
  /** The units that it puts on the line or on offer. */
  holds: number[];
}

const joined = (items: Item[], before: string[] = [], after: string[] = []): Item => ({
  args: [...before, ...items.flatMap(({ args }) => args), ...after],
  holds: items.flatMap(({ holds }) => holds),
});
const object = index.map((n): Item => ({ args: [`u${n}.o`], holds: [n] }));
const archive = fc
  .tuple(fc.nat(ARCHIVE_COUNT - 1), fc.constantFrom("liba#.a", "-la#", "-l:liba#.a", "script#.ld"))
  .map(([n, spelling]): Item => ({ args: [spelling.replace("#", `${n}`)], holds: archives[n] }));
const between = (item: fc.Arbitrary<Item>, before: string, after: string, most = 3) =>
  fc.array(item, { minLength: 1, maxLength: most }).map((items) => joined(items, [before], [after]));

/** Some versions of mold ignore an archive that they have seen, and offlink then includes all its members. */
function isNamedAgainAsWhole(args: string[]): boolean {
  const archives = args.map((arg) => /(?:liba|-la|script)(\d)/.exec(arg)?.[1]);
  return args.some((arg, at) => arg === "--whole-archive" && archives.indexOf(archives[at + 1]) < at);
}

function anyLine(linker: string): fc.Arbitrary<Item> {
  const plain = (...args: string[]) => fc.constant<Item>({ args, holds: [] });
  const item = fc.oneof(
    { weight: 2, arbitrary: object },
    { weight: 6, arbitrary: archive },
    { weight: 2, arbitrary: between(archive, "--start-group", "--end-group") },
    { weight: linker === "bfd" ? 0 : 1, arbitrary: between(object, "--start-lib", "--end-lib") },
    between(archive, "--whole-archive", "--no-whole-archive", 1),
    plain("libdefines.so"),
    plain("libuses.so"),
    fc.nat(9).map((s): Item => ({ args: ["-u", `f${s}`], holds: [] })),
  );
  return fc
    .tuple(fc.array(item, { maxLength: 2 }), object, fc.array(item, { minLength: 1, maxLength: 5 }))
    .map(([before, first, after]) => joined([...before, first, ...after], ["-z", "muldefs", "-L."]))
    .filter(({ args }) => linker !== "mold" || !isNamedAgainAsWhole(args));
}

async function buildInputs(): Promise<Project> {
  const project = new Project(22, {
    ...Object.fromEntries(units.map((unit, n) => [`u${n}.hip`, sourceOf(unit, n)])),
    ...Object.fromEntries(archives.map((_, n) => [`script${n}.ld`, `INPUT(liba${n}.a)`])),
    "defines.c": "void f0(void) {} __attribute__((weak)) void f1(void) {}",
    "uses.c": "void f2(void); void uses(void) { f2(); }",
  });
  await Promise.all(units.map(({ archs }, n) => project.compile(hip(archs, "-O1").compile, `u${n}.hip`)));
  for (const name of ["defines", "uses"]) await project.run(`clang -shared -fPIC ${name}.c -o lib${name}.so`);
  for (const [n, members] of archives.entries()) {
    await project.run(
      `llvm-ar rc liba${n}.a`,
      members.map((member) => `u${member}.o`),
    );
  }
  return project;
}

async function hostUnits(project: Project, file: string): Promise<number[]> {
  const listing = await project.run("nm -D --defined-only", file);
  return [...listing.matchAll(/ host(\d+)$/gm)].map(([, n]) => Number(n));
}

/** The kernels of each image: those of the units that the host took, and of all that their device code calls. */
function expectedKernels(taken: number[], offered: number[]): { images: Record<string, string[]>; links: boolean } {
  const has = (n: number, arch: string) => units[n].archs.split(",").some((own: string) => arch.startsWith(own));
  const anyXnack = taken.some((n) => units[n].archs.includes("xnack"));
  const images = {};
  let links = true;
  for (const arch of [anyXnack ? "gfx90a:xnack+" : "gfx90a", "gfx1100"]) {
    const needed = new Set(taken.filter((n) => has(n, arch)));
    for (const n of needed) {
      for (const callee of units[n].deviceUses) {
        if (offered.includes(callee) && has(callee, arch)) needed.add(callee);
        else links = false;
      }
    }
    if (needed.size > 0) images[arch] = [...needed].map((n) => `k${n}`).sort();
  }
  return { images, links };
}

test.each(["bfd", "gold", "lld", "mold"])("the members that ld.%s takes are the ones chosen", async (linker) => {
  const project = await buildInputs();
  const path = (await project.run(`clang -print-prog-name=ld.${linker}`)).trim();
  const agrees = fc.asyncProperty(anyLine(linker), async ({ args, holds }) => {
    await project.run([path], "-shared -o host.so", args);
    const { images } = expectedKernels(await hostUnits(project, "host.so"), holds);
    const requests = REQUESTED.split(",").map((arch) => `--should-extract=${arch}`);
    const { stderr } = await project.runWith(
      {},
      [OFFLINK, "link", `--linker-path=${path}`],
      "--dry-run",
      requests,
      args,
    );
    const chosen = [...stderr.matchAll(/^.*<(gfx\S+) image>.*$/gm)].map(([command, arch]) => [
      arch,
      [...new Set([...command.matchAll(/\bu(\d+)\.o/g)].map(([, n]) => `k${n}`))].sort(),
    ]);
    expect(Object.fromEntries(chosen)).toEqual(images);
  });
  await fc.assert(agrees, { seed, numRuns: 60 * scale });
});

test.each(["bfd", "lld", "mold"])("whole links with ld.%s agree with it and with the stock wrapper", async (linker) => {
  const project = await buildInputs();
  const linkAndCheck = async ({ args, holds }: Item, archs: string) => {
    const line = [`-shared -fuse-ld=${linker}`, args.flatMap((arg) => ["-Xlinker", arg])];
    await project.run("clang", ...line, "-o host.so");
    const taken = await hostUnits(project, "host.so");
    const { images, links } = expectedKernels(taken, holds);
    fc.pre(links);
    await project.link(...hip(archs).link, ...line, "-o ours.so");
    expect(await hostUnits(project, "ours.so")).toEqual(taken);
    expect(await kernelsByArch(project, "ours.so")).toEqual(images);
    return { line, taken, images };
  };
  const agreesWithLinker = fc.asyncProperty(
    anyLine(linker),
    async (item) => void (await linkAndCheck(item, REQUESTED)),
  );
  await fc.assert(agreesWithLinker, { seed, numRuns: 12 * scale, endOnFailure: true });

  // The stock wrapper fails on a repeated input, on a mix of target IDs, and on any member's undefined symbol.
  const plainUnits = units.flatMap(({ archs }, n) => (archs.includes("xnack") ? [] : n));
  const anySplit = fc.tuple(
    fc.shuffledSubarray(plainUnits, { minLength: 4 }),
    fc.integer({ min: 1, max: 3 }),
    fc.boolean(),
  );
  const agreesWithStock = fc.asyncProperty(anySplit, async ([holds, count, isWhole]) => {
    fc.pre(expectedKernels(holds, holds).links);
    const objects = holds.map((n) => `u${n}.o`);
    await project.run("rm -f rest.a");
    await project.run("llvm-ar rc rest.a", objects.splice(count));
    const rest = isWhole ? ["--whole-archive", "rest.a", "--no-whole-archive"] : ["rest.a"];
    const archs = "gfx90a,gfx1100";
    const { line, taken, images } = await linkAndCheck({ args: ["-z", "muldefs", ...objects, ...rest], holds }, archs);

    await project.linkStock(...hip(archs).link, ...line, "-o stock.so");
    expect(await hostUnits(project, "stock.so")).toEqual(taken);
    // It links every member, where offlink links those that are used.
    const theirs = await kernelsByArch(project, "stock.so");
    expect(theirs).toEqual(isWhole ? images : expectedKernels(holds, holds).images);
  });
  await fc.assert(agreesWithStock, { seed, numRuns: 4 * scale, endOnFailure: true, maxSkipsPerRun: 1000 });
});
