import { readElfHeader, targetOfElf } from "../images/elf.js";
import { readRange } from "../images/range.js";
import { withOpenFile } from "../images/walk.js";
import { digestOf } from "../system/bytes.js";
import { blaming, UserError } from "../system/errors.js";
import { inFolder } from "../system/files.js";
import { splitOnce } from "../system/text.js";
import type { FinishedImage } from "../wrap/bundles.js";
import { isWrappedKind } from "../wrap/registration-source.js";

/** `--override-image=KIND=FILE` gives a finished image in the place of all the inputs' device code. */
export function readOverrideImage(option: string, cwd: string): FinishedImage & { file: string } {
  const [kind, file] = splitOnce(option, "=");
  if (!file || !isWrappedKind(kind))
    throw new UserError(`--override-image=${option}: expected openmp, cuda or hip, then =FILE`);
  return blaming(file, () =>
    withOpenFile(inFolder(cwd, file), (range) => {
      const target = targetOfElf(readElfHeader(range));
      if (!target) throw new UserError(`${file}: not an image for a target that offlink knows`);
      const bytes = readRange(range);
      return { file, kinds: [kind], target, bytes, identity: digestOf(bytes) };
    }),
  );
}
