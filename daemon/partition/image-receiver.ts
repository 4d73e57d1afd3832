/** Reads an image from lld's standard output. lld writes nothing unless it has succeeded. */

import { type ConnectOpts, Socket, type SocketConstructorOpts } from "node:net";
import { ELF_HEADER_SIZE, sectionTableOf } from "../images/elf.js";

/** lld ends an image with its section table. Nothing if there is none, or the header cannot hold its count. */
function sizeOfImage(header: Buffer): number | undefined {
  if (header.toString("latin1", 0, 5) !== "\x7fELF\x02") return undefined;
  const { offset, size } = sectionTableOf(header);
  return size > 0 ? offset + size : undefined;
}

/** Takes `fd` over. It resolves with the last byte, as lld needs half as long again to unload and end. */
export function receiveImage(fd: number): Promise<Buffer | undefined> {
  return new Promise((resolve) => {
    let [image, size] = [Buffer.alloc(ELF_HEADER_SIZE), 0];
    const callback = (count: number): boolean => {
      size += count;
      const fullSize = size === ELF_HEADER_SIZE && sizeOfImage(image);
      if (fullSize) {
        const header = image;
        image = Buffer.allocUnsafeSlow(fullSize);
        header.copy(image);
      } else if (size === image.length) {
        resolve(size > ELF_HEADER_SIZE ? image : undefined);
        socket.destroy();
      }
      return true;
    };
    const options: SocketConstructorOpts & ConnectOpts = {
      fd,
      onread: { buffer: () => image.subarray(size), callback },
    };
    const socket = new Socket(options);
    socket.on("error", () => {}).on("close", () => resolve(undefined));
  });
}
