// Turns a burst of pushed changes into few loads.

/** One stalled load must not leave the page stale for long afterwards. */
const LONGEST_REST_MS = 10000;

/**
 * Loads at once when asked, and once more afterwards if it was asked again meanwhile. Between
 * loads it rests for twice as long as the last one took, so a busy store costs the daemon at most
 * a third of one reader.
 */
export class Refresher {
  #load;
  #fail;
  #rest;
  #wanted = false;
  /** @type {AbortController | null} */
  #running = null;

  /**
   * @param {(signal: AbortSignal) => Promise<void>} load
   * @param {(error: unknown) => void} fail
   * @param {number} [rest] The shortest rest between loads, in milliseconds.
   */
  constructor(load, fail, rest = 40) {
    this.#load = load;
    this.#fail = fail;
    this.#rest = rest;
  }

  /** The data changed. */
  request() {
    this.#wanted = true;
    if (!this.#running) void this.#run();
  }

  /** The question changed: the answer under way is of no use. */
  restart() {
    this.stop();
    this.request();
  }

  stop() {
    this.#running?.abort();
    this.#running = null;
  }

  async #run() {
    const running = (this.#running = new AbortController());
    while (this.#wanted && this.#running === running) {
      this.#wanted = false;
      const began = performance.now();
      await this.#load(running.signal).catch((/** @type {unknown} */ error) => {
        if (!running.signal.aborted) this.#fail(error);
      });
      await new Promise((resume) => setTimeout(resume, Math.min(Math.max(this.#rest, 2 * (performance.now() - began)), LONGEST_REST_MS)));
    }
    if (this.#running === running) this.#running = null;
  }
}
