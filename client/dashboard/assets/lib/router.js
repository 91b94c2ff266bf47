// The address is the page's whole state, so any view can be bookmarked:
// #/<view>[/<id>][?<parameters>]

export const VIEWS = /** @type {const} */ (["sessions", "cron", "insights", "health", "trash"]);

/** @typedef {(typeof VIEWS)[number]} ViewName */
/** @typedef {{ view: ViewName, id: string, params: Record<string, string | undefined> }} Route */

/** @returns {Route} */
export function current() {
  const [, name, id = "", query] = /^#\/([^/?]*)(?:\/([^?]*))?(?:\?(.*))?$/.exec(location.hash) ?? [];
  return {
    view: VIEWS.find((view) => view === name) ?? "sessions",
    // Unlike decodeURIComponent, this does not throw on an address that was cut short.
    id: new URLSearchParams(`id=${id}`).get("id") ?? "",
    params: Object.fromEntries(new URLSearchParams(query)),
  };
}

/**
 * The address of the current route with `changes`. Another view keeps only the profile, and an
 * empty parameter is left out.
 * @param {Partial<Route>} changes
 */
export function link(changes) {
  const here = current();
  const { view = here.view } = changes;
  const from = view === here.view ? here : { id: "", params: { profile: here.params.profile } };
  const id = changes.id ?? from.id;
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries({ ...from.params, ...changes.params })) if (value) query.set(name, value);
  return `#/${view}${id && `/${encodeURIComponent(id)}`}${query.size ? `?${query.toString()}` : ""}`;
}

/**
 * Writes `profile` into an address that names none, so that a bookmark keeps its meaning when
 * another profile becomes the usual one.
 * @param {string} profile
 */
export function nameProfile(profile) {
  if (!current().params.profile) history.replaceState(null, "", link({ params: { profile } }));
}

/**
 * @param {Partial<Route>} changes
 * @param {{ replace?: boolean }} [options] `replace` adds no step to the browser's history.
 */
export function go(changes, { replace = false } = {}) {
  if (replace) location.replace(link(changes));
  else location.assign(link(changes));
}
