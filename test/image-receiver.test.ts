import { closeSync, writeSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { expect, test } from "vitest";
import { receiveImage } from "../dist/daemon/partition/image-receiver.js";
import { addon } from "../dist/daemon/system/addon.js";

/** 1,000 bytes that end with a table of `sectionCount` sections. */
function imageWith(sectionCount: number): Buffer {
  const image = Buffer.alloc(1000, "contents");
  image.write("\x7fELF\x02", "latin1");
  image.writeBigUInt64LE(BigInt(1000 - 64 * sectionCount), 40);
  image.writeUInt16LE(64, 58);
  image.writeUInt16LE(sectionCount, 60);
  return image;
}

const IMAGE = imageWith(2);

test("an image is whole with its last byte, however it was cut, though the linker has not ended", async () => {
  const [ours, theirs] = addon.socketPair();
  const received = receiveImage(ours);
  for (const piece of [IMAGE.subarray(0, 10), IMAGE.subarray(10, 70), IMAGE.subarray(70)]) {
    writeSync(theirs, piece);
    await setTimeout(5);
  }
  expect(await received).toEqual(IMAGE);
  closeSync(theirs);
});

test.each([
  ["nothing", Buffer.alloc(0)],
  ["half a header", IMAGE.subarray(0, 32)],
  ["a header alone", IMAGE.subarray(0, 64)],
  ["all but the last byte", IMAGE.subarray(0, -1)],
  ["text", Buffer.alloc(1000, "text")],
  ["more sections than a header can count", imageWith(0)],
])("%s is no image", async (_, bytes) => {
  const [ours, theirs] = addon.socketPair();
  writeSync(theirs, bytes);
  closeSync(theirs);
  expect(await receiveImage(ours)).toBeUndefined();
});
