// The sidebar's logic. It knows nothing of Electron, so it runs and is tested under plain Node.

import { type Hermesd, HermesdError, SessionOrder, Topic } from "hermesd-client";

export interface SidebarRow {
  id: string;
  name: string;
  source: string;
  messages: number;
}

/** Plain data, so that it can be sent to a window. */
export interface SidebarState {
  rows: SidebarRow[];
  /** Why the rows may be out of date; empty while they are live. */
  problem: string;
}

const ROWS = 50;

async function readRows(hermesd: Hermesd, signal: AbortSignal): Promise<SidebarRow[]> {
  const { sessions } = await hermesd.sessions.listSessions({ order: SessionOrder.RECENT, limit: ROWS, excludeSources: ["tool"] }, { signal });
  return sessions.map(({ id, title, preview, source, messageCount }) => ({ id, name: title || preview || "Untitled", source, messages: messageCount }));
}

/** Calls `show` with the sidebar, and again at each change, until `signal` aborts. */
export async function followSidebar(hermesd: Hermesd, show: (state: SidebarState) => void, signal: AbortSignal): Promise<void> {
  let rows: SidebarRow[] = [];
  let away = "";
  let wanted = false;
  let reading = false;

  // The feed is read on while this runs, so a burst of changes costs one more list, not one each.
  async function refresh(): Promise<void> {
    wanted = true;
    if (reading) return;
    reading = true;
    while (wanted && !signal.aborted) {
      wanted = false;
      try {
        rows = await readRows(hermesd, signal);
        show({ rows, problem: away });
      } catch (error) {
        if (error instanceof HermesdError) show({ rows, problem: error.message });
        else if (error !== signal.reason) throw error;
      }
    }
    reading = false;
  }

  for await (const event of hermesd.changes({ topics: [Topic.SESSION, Topic.MESSAGE], signal })) {
    away = event.type === "away" ? "hermesd is away. Reconnecting…" : "";
    if (away) show({ rows, problem: away });
    else void refresh();
  }
}
