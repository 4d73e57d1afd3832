import { Packr } from "msgpackr/pack";

const PREFIX_SIZE = 4;
const MAX_KEPT_SIZE = 16 << 20;

/** Plain msgpack: msgpackr's records and its `undefined` are extensions that no other decoder reads. */
export const msgpack = new Packr({ useRecords: false, encodeUndefinedAsNil: true, int64AsType: "number" });

/** All of msgpackr's packers share one buffer, which grows to several times the largest value and stays. */
export function releasePackerBuffer(): void {
  msgpack.useBuffer(Buffer.allocUnsafeSlow(Buffer.poolSize));
}

/** A frame is a little-endian u32 length and that many bytes of msgpack. */
export function encodeFrame(message: object): Buffer {
  const body = msgpack.pack(message);
  if (body.length > MAX_KEPT_SIZE) releasePackerBuffer();
  const prefix = Buffer.allocUnsafe(PREFIX_SIZE);
  prefix.writeUInt32LE(body.length);
  return Buffer.concat([prefix, body]);
}

/** Cuts a stream of chunks into messages. */
export class FrameDecoder {
  private chunks: Buffer[] = [];
  private buffered = 0;
  private bodySize: number | undefined;

  constructor(private readonly maxFrameSize: number) {}

  /** Throws on a frame that is too large or is not msgpack. */
  push(chunk: Buffer): unknown[] {
    this.chunks.push(chunk);
    this.buffered += chunk.length;
    const messages: unknown[] = [];
    while (this.buffered >= (this.bodySize ?? PREFIX_SIZE)) {
      if (this.bodySize === undefined) {
        this.bodySize = this.take(PREFIX_SIZE).readUInt32LE();
        if (this.bodySize > this.maxFrameSize) {
          throw new Error(`a frame of ${this.bodySize} bytes exceeds the limit of ${this.maxFrameSize}`);
        }
      } else {
        messages.push(msgpack.unpack(this.take(this.bodySize)));
        this.bodySize = undefined;
      }
    }
    return messages;
  }

  private take(size: number): Buffer {
    const [first] = this.chunks;
    const all = first && this.chunks.length === 1 ? first : Buffer.concat(this.chunks);
    this.chunks = size < all.length ? [all.subarray(size)] : [];
    this.buffered -= size;
    return all.subarray(0, size);
  }
}
