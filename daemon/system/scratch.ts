import { randomBytes } from "node:crypto";
import { mkdirSync, realpathSync, rmSync } from "node:fs";
import { blaming } from "./errors.js";
import { inFolder, statIfAny } from "./files.js";
import type { Surroundings } from "./processes.js";

/** The temporary files of one command, in a private folder that is made when first needed. */
export class Scratch {
  private root: string | undefined;
  private folderCount = 0;

  constructor(
    private readonly owner: Pick<Surroundings, "cwd" | "env">,
    private readonly onCreate: (root: string) => void = () => {},
  ) {}

  newFolder(): string {
    const { cwd, env } = this.owner;
    const wanted = inFolder(cwd, env.TMPDIR || "/tmp");
    const parent = statIfAny(wanted)?.isDirectory() ? wanted : "/tmp";
    return blaming(`cannot make a temporary folder in ${parent}`, () => {
      if (!this.root) {
        const root = `${realpathSync.native(parent)}/offlink-${randomBytes(8).toString("hex")}`;
        // Told first, so that there is no moment at which our death would leave the folder behind.
        this.onCreate(root);
        mkdirSync(root, 0o700);
        this.root = root;
      }
      const folder = `${this.root}/${this.folderCount++}`;
      mkdirSync(folder);
      return folder;
    });
  }

  /** For work whose files are large and soon useless. */
  async withFolder<T>(work: (folder: string) => Promise<T>): Promise<T> {
    const folder = this.newFolder();
    try {
      return await work(folder);
    } finally {
      rmSync(folder, { recursive: true, force: true });
    }
  }

  remove(): void {
    if (this.root) rmSync(this.root, { recursive: true, force: true, maxRetries: 3 });
  }
}
