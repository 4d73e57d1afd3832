/** A signal cannot reach a thread that is busy, so the work gets a shared byte, which is set once the caller has gone. */
export async function withStopFlag<T>(
  signal: AbortSignal | undefined,
  work: (stop: Uint8Array) => Promise<T>,
): Promise<T> {
  signal?.throwIfAborted();
  const stop = new Uint8Array(new SharedArrayBuffer(1));
  const onAbort = (): number => Atomics.store(stop, 0, 1);
  signal?.addEventListener("abort", onAbort);
  const result = await work(stop).finally(() => signal?.removeEventListener("abort", onAbort));
  signal?.throwIfAborted();
  return result;
}
