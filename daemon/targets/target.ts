import { compareText } from "../system/text.js";

export interface Target {
  readonly triple: string;
  /** A processor with its features (`gfx90a:xnack+`, `sm_90a`), or empty for code that suits any. */
  readonly arch: string;
}

export const AMD_TRIPLE = "amdgcn-amd-amdhsa";
export const NVIDIA_TRIPLE = "nvptx64-nvidia-cuda";

export type Family = "amdgpu" | "nvptx" | "host";

export interface TargetId {
  readonly processor: string;
  /** A feature that is absent may be on or off. */
  readonly features: ReadonlyMap<string, "+" | "-">;
}

/** Nothing for a triple that offlink does not link, such as SPIR-V. */
export function familyOf(triple: string): Family | undefined {
  if (triple.startsWith("amdgcn-")) return "amdgpu";
  if (triple.startsWith("nvptx64-")) return "nvptx";
  return /^(x86_64|aarch64)-.*linux/.test(triple) ? "host" : undefined;
}

export function parseTargetId(arch: string): TargetId {
  const [processor = "", ...features] = arch.split(":");
  const entries = features.map((feature) => [feature.replace(/[+-]$/, ""), feature.endsWith("-") ? "-" : "+"] as const);
  return { processor, features: new Map(entries) };
}

export function formatTargetId({ processor, features }: TargetId): string {
  const sorted = [...features].sort(([a], [b]) => compareText(a, b));
  return [processor, ...sorted.map(([name, sign]) => name + sign)].join(":");
}

/** One spelling for each arch: lower case, features in order, and `generic` as empty. */
export function canonicalArch(arch: string): string {
  const lower = arch.trim().toLowerCase();
  if (lower === "generic") return "";
  return lower.includes(":") ? formatTargetId(parseTargetId(lower)) : lower;
}

/** Whether code built for `general` may be part of an image for `specific`. Never the other way round. */
export function serves(general: Target, specific: Target): boolean {
  if (general.triple !== specific.triple) return false;
  if (general.arch === specific.arch || general.arch === "") return true;
  const [ours, theirs] = [parseTargetId(general.arch), parseTargetId(specific.arch)];
  return (
    ours.processor === theirs.processor &&
    [...ours.features].every(([name, sign]) => theirs.features.get(name) === sign)
  );
}

/** What a message calls the target. */
export function nameOf(target: Target): string {
  return target.arch || target.triple;
}

export function keyOf(target: Target): string {
  return `${target.triple} ${target.arch}`;
}

/** The order of images in a bundle. Runtimes take the first that fits, so newer and more specific come first. */
export function compareTargets(a: Target, b: Target): number {
  return compareText(b.triple, a.triple) || compareText(b.arch, a.arch);
}
