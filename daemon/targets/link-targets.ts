import { groupBy } from "../system/collections.js";
import { UserError } from "../system/errors.js";
import { compareTargets, formatTargetId, keyOf, parseTargetId, serves, type Target } from "./target.js";

const MAX_TARGET_COUNT = 1000;

/** The target that both serve and that is no more specific than it must be. */
function join(a: Target, b: Target): Target | undefined {
  if (a.triple !== b.triple || a.arch === "" || b.arch === "") return undefined;
  const [first, second] = [parseTargetId(a.arch), parseTargetId(b.arch)];
  const arch = formatTargetId({
    processor: first.processor,
    features: new Map([...first.features, ...second.features]),
  });
  const joined = { triple: a.triple, arch };
  return serves(a, joined) && serves(b, joined) ? joined : undefined;
}

/**
 * The images to link for code that was built for `present`: the most specific targets, since an
 * image for a more general one would lack their code. The result does not depend on the order.
 */
export function linkTargets(present: readonly Target[]): Target[] {
  const candidates = new Map(
    present.map(({ triple, arch }): [string, Target] => [keyOf({ triple, arch }), { triple, arch }]),
  );
  // A map's iterator also visits what is added on the way.
  for (const first of candidates.values()) {
    for (const second of candidates.values()) {
      const joined = join(first, second);
      if (candidates.size > MAX_TARGET_COUNT)
        throw new UserError(`the inputs call for more than ${MAX_TARGET_COUNT} targets, such as ${first.arch}`);
      if (joined && !candidates.has(keyOf(joined))) candidates.set(keyOf(joined), joined);
    }
  }
  return [...groupBy(candidates.values(), (target) => target.triple).values()]
    .flatMap((peers) => peers.filter((target) => !peers.some((other) => other !== target && serves(target, other))))
    .sort(compareTargets);
}
