import { expect, test } from "vitest";
import type { Major } from "../scripts/toolchains.js";
import { hostOpenMp } from "./support/languages.js";
import { Project } from "./support/project.js";
import { seededRandom } from "./support/random.js";
import { TangledProgram } from "./support/tangled-program.js";

const CASES: [Major, string][] = [
  [22, "-O2 -foffload-lto"],
  [19, "-O3 -foffload-lto"],
  [22, "-O0 -g -foffload-lto"],
  [19, "-O1 -g -foffload-lto"],
  [22, "-O2 -foffload-lto=thin"],
];
/** Set it to try other programs. */
const FIRST_SEED = Number(process.env.TEST_SEED ?? 1);
const ROUNDS = 4;

test.each(CASES.map(([major, flags], index) => ({ major, flags, seed: FIRST_SEED + index })))(
  "through random edits, a program runs as the stock link's and equals a cold link: LLVM $major $flags, seed $seed",
  async ({ major, flags, seed }) => {
    const random = seededRandom(seed);
    const program = new TangledProgram(random);
    const project = new Project(major);
    const { compile, link } = hostOpenMp(`-std=c++17 ${flags}`);
    const inputs = "-fuse-ld=lld main.o file0.o file1.o file2.o librest.a";
    let written: Record<string, string> = {};

    for (let round = 0; round < ROUNDS; round++) {
      const changed = Object.entries(program.sources()).filter(([name, text]) => written[name] !== text);
      written = program.sources();
      project.write(Object.fromEntries(changed));
      await project.compile(compile, ...changed.map(([name]) => name).filter((name) => name.endsWith(".cpp")));
      await project.run("llvm-ar rc librest.a file3.o unused.o file4.o");

      const [target] = (await project.link(...link, inputs, "-o app")).targets;
      expect(target).toMatchObject({ mode: "partitioned", wholeProgramReason: null });
      expect(target.partitionCount).toBeGreaterThan(3);
      await project.linkStock(...link, inputs, "-o stock");
      expect(await project.run("./app"), `round ${round}`).toBe(await project.run("./stock"));

      const env = { OFFLINK_CACHE_DIR: `${project.cache}${round}`, OFFLINK_DAEMON: "0", OFFLINK_JOBS: `${1 + round}` };
      await project.linkWith({ env }, ...link, inputs, "-o cold");
      expect(project.read("cold").equals(project.read("app")), `round ${round}`).toBe(true);

      for (let count = 1 + random.below(2); count > 0; count--) program.edit();
    }
  },
);
