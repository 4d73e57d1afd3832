import { formatError } from "../system/errors.js";

const MAX_ENTRIES = 250_000;
const BASE_BYTES = 4 * 2 ** 30;
const BYTES_PER_FILE_BYTE = 256;

/** Caps the work that one file can cause, since entries may overlap and a few bytes may decompress to gigabytes. */
export class Budget {
  private entries = 0;
  private bytes = 0;
  private decompressed = 0;

  constructor(private readonly fileSize: number) {}

  addEntries(count: number, offset: number): void {
    this.entries += count;
    if (this.entries > MAX_ENTRIES) throw formatError(`more than the limit of ${MAX_ENTRIES} entries`, offset);
  }

  /** Of a section or an image that is read. */
  addBytes(count: number, offset: number): void {
    this.bytes += count;
    this.checkBytes(this.bytes, offset);
  }

  /** Counted apart, since these bytes are then read as well. */
  addDecompressed(count: number, offset: number): void {
    this.decompressed += count;
    this.checkBytes(this.decompressed, offset);
  }

  private checkBytes(total: number, offset: number): void {
    if (total > BASE_BYTES + BYTES_PER_FILE_BYTE * this.fileSize)
      throw formatError(`unpacks to more than the limit of 4 GiB plus ${BYTES_PER_FILE_BYTE} times its size`, offset);
  }
}
