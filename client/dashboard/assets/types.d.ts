// Types that the page's modules share. Those of the API are generated from the protos.

import type * as v1 from "../generated/index.hermes.v1.js";
import type { Tree } from "./lib/markdown.js";
import type { Route } from "./lib/router.js";

export type * from "../generated/index.hermes.v1.js";

declare module "../generated/hermes/v1/sessions.js" {
  interface Message {
    /** Added by the dashboard's server to a model's answer. */
    markdown?: Tree[];
  }
}

declare module "../generated/hermes/v1/cron.js" {
  interface GetRunResponse {
    /** The model's answer, which the dashboard's server takes off the end of `output`. */
    answer?: string;
    /** Of `answer`. */
    markdown?: Tree[];
  }
}

interface Services {
  Backups: v1.Backups;
  Cron: v1.Cron;
  Daemon: v1.Daemon;
  Doctor: v1.Doctor;
  History: v1.History;
  Maintenance: v1.Maintenance;
  Profiles: v1.Profiles;
  Sessions: v1.Sessions;
  Status: v1.Status;
  Sync: v1.Sync;
  Watch: v1.Watch;
}

/** `Service/Method`. */
export type Rpc = { [S in keyof Services]: `${S}/${keyof Services[S] & string}` }[keyof Services];

type Method<N> = N extends `${infer S extends keyof Services}/${infer M}` ? Services[S][M & keyof Services[S]] : never;

export type RequestOf<N> = Method<N> extends (request: infer R) => unknown ? Partial<R> : never;

export type ReplyOf<N> = Method<N> extends (request: never) => Promise<infer R> | AsyncIterable<infer R> ? R : never;

/** One of the main tabs, for one profile. It loads nothing until `reload`. */
export interface View {
  readonly element: HTMLElement;
  /** The address changed within this view. */
  navigate(route: Route): void;
  /** The daemon pushed these changes. */
  changed(changes: v1.Change[]): void;
  /** Read everything, for the first time or because changes were missed. */
  reload(): void;
  /** Drop the calls under way. */
  stop(): void;
}
