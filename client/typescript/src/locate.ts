// Where a Hermes root's daemon listens. The rules are those of `proto/layout`.

import { createHash } from "node:crypto";
import { existsSync, readFileSync, realpathSync } from "node:fs";
import { homedir } from "node:os";
import { basename, dirname, join, resolve, sep } from "node:path";

/** `path` made absolute, with the links in as much of it as exists resolved. */
function real(path: string): string {
  const absolute = resolve(path);
  return existsSync(absolute) ? realpathSync(absolute) : join(real(dirname(absolute)), basename(absolute));
}

/** These files are hints, so one that cannot be read is as good as none. */
function hint<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

function textFields(file: string): Partial<Record<string, string>> {
  const entries = hint(() => Object.entries(JSON.parse(readFileSync(file, "utf8")) as object)) ?? [];
  return Object.fromEntries(entries.filter((entry): entry is [string, string] => typeof entry[1] === "string"));
}

const nonBlank = (text: string | undefined): string | undefined => (text?.trim() ? text : undefined);

export class Endpoint {
  /** The folder of the default profile, which holds the others. */
  readonly root: string;
  /** The profile that `hermes` would pick here without `-p`. */
  readonly profile: string;
  readonly #socket: string | undefined;

  constructor(givenHome?: string, givenSocket?: string) {
    const standard = real(join(homedir(), ".hermes"));
    const home = real(givenHome ?? nonBlank(process.env.HERMES_HOME) ?? standard);
    const inProfiles = basename(dirname(home)) === "profiles";
    this.root = (home + sep).startsWith(standard + sep) ? standard : inProfiles ? dirname(dirname(home)) : home;

    const profiles = join(this.root, "profiles") + sep;
    const chosen = home.startsWith(profiles) ? home.slice(profiles.length).split(sep)[0] : hint(() => readFileSync(join(this.root, "active_profile"), "utf8"));
    this.profile = nonBlank(chosen)?.trim().toLowerCase() ?? "default";
    this.#socket = givenSocket ?? nonBlank(process.env.HERMESD_SOCKET);
  }

  /** A file in the daemon's own folder. */
  file(name: string): string {
    return join(this.root, "hermesd", name);
  }

  /** The paths to try, in order. They are read afresh, since a new daemon may listen elsewhere. */
  sockets(): string[] {
    if (this.#socket) return [resolve(this.#socket)];
    const owner = textFields(this.file("owner.json"));
    const paths = [
      // A record that came with a copy of another root names that root's daemon.
      owner.root === this.root ? owner.socket : undefined,
      this.#setup().socket,
      this.#defaultSocket(),
    ];
    return [...new Set(paths.filter((path) => path !== undefined))];
  }

  /** Setup's record, unless it came with a copy of another root. */
  #setup(): Partial<Record<string, string>> {
    const setup = textFields(this.file("setup.json"));
    return setup.root === this.root ? setup : {};
  }

  #defaultSocket(): string {
    const fingerprint = createHash("sha256").update(this.root).digest("hex").slice(0, 16);
    return `/tmp/hermesd-${String(process.geteuid?.())}/${fingerprint}.sock`;
  }

  /** The daemon's command, if `hermesctl setup` left starting it to its clients. */
  commandToStart(): [string, ...string[]] | undefined {
    const { service, hermesd, socket } = this.#setup();
    const isElsewhere = this.#socket && resolve(this.#socket) !== socket;
    if (service !== "on-demand" || !hermesd || isElsewhere) return undefined;
    return [hermesd, "--home", this.root, ...(socket && socket !== this.#defaultSocket() ? ["--socket", socket] : [])];
  }
}
