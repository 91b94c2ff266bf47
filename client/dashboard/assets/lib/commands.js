// Makes each command that the page prints act on what the page shows, in whichever terminal it is
// pasted. The profile is always named, since `hermes profile use` changes what no `-p` means.

import { current } from "./router.js";

/** These concern the whole home. `dashboard` with `-p` would start a second one. */
const OF_THE_HOME = /^(daemon|dashboard|profiles?|setup|uninstall|update)\b/;
const NAMES_A_PROFILE = /(^| )(-p|--profile) /;

/** Empty for the home that commands find by themselves. */
let home = "";

/** @param {string} path */
export function setHome(path) {
  home = path;
}

/**
 * `word` as a shell reads it back.
 * @param {string} word
 */
export const quoted = (word) => (/^[\w@%+:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", String.raw`'\''`)}'`);

/**
 * A command of Hermes or `hermesctl`, with the home and the profile added. Other text is left alone.
 * @param {string} text
 */
export function withHomeAndProfile(text) {
  const [, program, rest = ""] = /^(hermes|hermesctl) (.*)$/s.exec(text) ?? [];
  if (!program) return text;
  const { profile = "" } = current().params;
  const start = !home ? program : program === "hermes" ? `HERMES_HOME=${quoted(home)} hermes` : `hermesctl --home ${quoted(home)}`;
  return OF_THE_HOME.test(rest) || NAMES_A_PROFILE.test(rest) ? `${start} ${rest}` : `${start} -p ${quoted(profile)} ${rest}`;
}
