/** The processor codes in the low byte of an AMDGPU code object's `e_flags`. */
// biome-ignore format: a row for each generation
export const AMD_PROCESSOR_CODES: Readonly<Record<string, number>> = {
  gfx600: 0x20, gfx601: 0x21, gfx602: 0x3a,
  gfx700: 0x22, gfx701: 0x23, gfx702: 0x24, gfx703: 0x25, gfx704: 0x26, gfx705: 0x3b,
  gfx801: 0x28, gfx802: 0x29, gfx803: 0x2a, gfx805: 0x3c, gfx810: 0x2b,
  gfx900: 0x2c, gfx902: 0x2d, gfx904: 0x2e, gfx906: 0x2f, gfx908: 0x30, gfx909: 0x31, gfx90a: 0x3f, gfx90c: 0x32,
  gfx940: 0x40, gfx941: 0x4b, gfx942: 0x4c, gfx950: 0x4f,
  gfx1010: 0x33, gfx1011: 0x34, gfx1012: 0x35, gfx1013: 0x42,
  gfx1030: 0x36, gfx1031: 0x37, gfx1032: 0x38, gfx1033: 0x39, gfx1034: 0x3e, gfx1035: 0x3d, gfx1036: 0x45,
  gfx1100: 0x41, gfx1101: 0x46, gfx1102: 0x47, gfx1103: 0x44, gfx1150: 0x43, gfx1151: 0x4a, gfx1152: 0x55, gfx1153: 0x58,
  gfx1200: 0x48, gfx1201: 0x4e, gfx1250: 0x49, gfx1251: 0x5a,
  "gfx9-generic": 0x51, "gfx9-4-generic": 0x5f, "gfx10-1-generic": 0x52, "gfx10-3-generic": 0x53,
  "gfx11-generic": 0x54, "gfx12-generic": 0x59,
};

/** The processors that each generic target's code runs on. */
const GENERIC_TARGETS: Readonly<Record<string, RegExp>> = {
  "gfx9-generic": /^gfx90[02469c]$/,
  "gfx9-4-generic": /^gfx9(4[012]|50)$/,
  "gfx10-1-generic": /^gfx101[0-3]$/,
  "gfx10-3-generic": /^gfx103[0-6]$/,
  "gfx11-generic": /^gfx11[05][0-3]$/,
  "gfx12-generic": /^gfx120[01]$/,
};

export function genericTargetOf(processor: string): string | undefined {
  return Object.keys(GENERIC_TARGETS).find((name) => GENERIC_TARGETS[name]?.test(processor));
}

const FEATURES = {
  sramecc: /^gfx(90[68a]|9[45].|125.)$/,
  xnack: /^gfx(801|810|9..|101.|125.)$/,
} as const;

/** The features that are either on or off on a GPU with this processor. */
export function featuresOf(processor: string): (keyof typeof FEATURES)[] {
  return (["sramecc", "xnack"] as const).filter((name) => FEATURES[name].test(processor));
}
