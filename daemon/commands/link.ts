import type { Ending } from "../../client/protocol.js";
import type { LinkRequest } from "../link/request.js";
import { tally } from "../link/tally.js";
import { runWrapper } from "../link/wrapper.js";
import type { CommandContext } from "./context.js";

/** A link, with all that the daemon notes of it. `onEnd` hears of any that gets a report. */
export function runLink(
  args: readonly string[],
  { caller, services, daemon }: CommandContext,
  onEnd?: (request: LinkRequest) => void,
): Promise<Ending> {
  const link = (): Promise<Ending> =>
    runWrapper(args, caller, services, (request, result) => {
      services.later(() => tally(request, result));
      services.later(async () => daemon?.workAhead.learn(request));
      onEnd?.(request);
    });
  return daemon ? daemon.workAhead.makeWayFor(link) : link();
}
