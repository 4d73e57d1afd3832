import fc from "fast-check";
import { expect, test } from "vitest";
import { canonicalPtx } from "../dist/daemon/partition/ptx.js";

const LEAVES = [
  ".weak .const .align 8 .b8 zebra[48];",
  ".visible .global .attribute(.managed) .align 4 .u32 $str1 = 3;",
  ".global .align 1 .b8 anon_$_1[2] = {97};",
];
const USERS = [
  ".global .align 8 .u64 middle[3] = {generic(zebra), generic($str1)+4, generic(anon_$_1)};",
  ".global .align 8 .u64 a_first = generic(middle);",
];

test("variables get one order, with each after those that it points to", () => {
  const canonical = (lines: string[]) => canonicalPtx(Buffer.from(`.version 8.0\n${lines.join("\n")}\n`)).toString();
  const expected = `.version 8.0\n${[LEAVES[1], LEAVES[2], LEAVES[0], ...USERS].join("\n")}\n`;
  const property = fc.property(fc.shuffledSubarray(LEAVES, { minLength: 3 }), (leaves) => {
    expect(canonical([...leaves, ...USERS])).toBe(expected);
  });
  fc.assert(property, { seed: 1 });
});
