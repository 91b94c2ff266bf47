// The Trash tab: deleted conversations, which can be brought back or removed for good.

import { call } from "../lib/api.js";
import { dialog } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { counted, moment, whole } from "../lib/format.js";
import { Panel } from "../lib/panel.js";
import { button, card, empty, prose, table } from "../lib/widgets.js";
import { restore } from "./restore.js";

/** @import { Change, ListTrashResponse, TrashedConversation, View } from "../types.js" */

const LISTED = 200;
/** A prune changes sessions many times a second. */
const REST_MS = 1000;

/** @type {Record<string, string | undefined>} */
const CAUSES = { client: "Hermes or SQL", sweep: "unknown", sync: "another machine" };

/** @param {TrashedConversation} conversation */
const nameOf = ({ title, preview, id }) => title || preview || id;

/** @implements {View} */
export class TrashView {
  #profile;
  #panel;

  /** @param {string} profile */
  constructor(profile) {
    this.#profile = profile;
    this.#panel = new Panel({
      load: (signal) => call("History/ListTrash", { profile, limit: LISTED }, signal),
      draw: this.#draw.bind(this),
      rest: REST_MS,
    });
    this.element = h("div", { class: "page scrolls" }, h("div", { class: "sheet" }, h("h1", {}, "Trash"), this.#panel.element));
  }

  /** @param {ListTrashResponse} answer */
  #draw({ conversations, total, days }) {
    const kept = `A deleted session stays here for ${counted(days, "day")}.`;
    if (conversations.length === 0) return empty("trash", "The trash is empty", kept);
    const rows = conversations.map((it) => [
      h("span", { class: "clip process", title: it.id, dir: "auto" }, nameOf(it)),
      whole(it.messages),
      moment(it.deleted_at),
      CAUSES[it.cause] ?? it.cause,
      h(
        "div",
        { class: "actions" },
        button("Restore", this.#restore.bind(this, it), { props: { "data-focus": `restore ${it.id}` } }),
        button("Delete for good", this.#remove.bind(this, [it]), { icon: "delete", bare: true }),
      ),
    ]);
    const isAll = total === conversations.length;
    const more = isAll ? "" : ` \`hermesctl trash list --limit 0\` shows all ${whole(total)}.`;
    return card(
      [counted(total, "session"), isAll && button("Empty the trash", this.#remove.bind(this, conversations))],
      table(["Session", ">Messages", "Deleted", "By", "Actions"], rows),
      h("p", { class: "facts" }, prose(kept + more)),
    );
  }

  /** @param {TrashedConversation} conversation */
  async #restore({ id }) {
    await restore(this.#profile, { sessions: [id], batch: "", all: false });
    this.reload();
  }

  /**
   * Only those that the page showed go, whatever has been deleted since.
   * @param {TrashedConversation[]} conversations
   */
  #remove(conversations) {
    const [first] = conversations;
    const what = first && conversations.length === 1 ? nameOf(first) : counted(conversations.length, "session");
    const run = async () => {
      await call("History/EmptyTrash", { profile: this.#profile, selection: { sessions: conversations.map(({ id }) => id), batch: "", all: false } });
      this.reload();
    };
    dialog("Delete for good?", h("p", {}, "After this, only a backup can bring back ", h("strong", {}, what), "."), { label: "Delete for good", danger: true, run });
  }

  navigate() {
    // The address holds nothing for this view.
  }

  /** @param {Change[]} changes */
  changed(changes) {
    if (changes.some(({ topic }) => topic === "TOPIC_SESSION")) this.#panel.request();
  }

  reload() {
    this.#panel.restart();
  }

  stop() {
    this.#panel.stop();
  }
}
