// Draws the sidebar. Titles are whatever a user or a model wrote, so they only ever become text.

import type { SidebarState } from "./sidebar.js";

declare function onSidebar(listener: (state: SidebarState) => void): void;

function element(tag: string, ...children: (Node | string)[]): HTMLElement {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

onSidebar(({ rows, problem }) => {
  const items = rows.map(({ name, source, messages }) => element("li", element("b", name), element("small", `${source} · ${String(messages)} messages`)));
  document.querySelector("ul")?.replaceChildren(...items);
  document.querySelector("p")?.replaceChildren(problem || (rows.length === 0 ? "No sessions yet." : ""));
});
