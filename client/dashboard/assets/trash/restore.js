// Brings conversations back from the trash, for the Trash tab and for Undo.

import { call } from "../lib/api.js";
import { toast } from "../lib/widgets.js";

/** @import { TrashSelection } from "../types.js" */

/**
 * @param {string} profile
 * @param {TrashSelection} selection
 */
export async function restore(profile, selection) {
  const { result } = await call("History/RestoreFromTrash", { profile, selection });
  toast(["Restored.", ...(result?.notes ?? [])].join(" "));
}
