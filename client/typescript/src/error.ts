// The one error type, made from the daemon's gRPC status.

import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";
import { type ServiceError, status } from "@grpc/grpc-js";

/** A call failed. Branch on `reason`; show `message` and `remedy`. */
export class HermesdError extends Error {
  override readonly name = "HermesdError";

  constructor(
    /** Stable, such as `NOT_FOUND`. `UNREACHABLE` means that no daemon answered. */
    readonly reason: string,
    message: string,
    /** What to do about it; may be empty. */
    readonly remedy = "",
  ) {
    super(message);
  }
}

/** The connection broke during a call, so the daemon may or may not have acted on it. */
export class ConnectionLost extends HermesdError {
  constructor() {
    super("CONNECTION_LOST", "the connection to hermesd broke during the call", "Check whether it took effect, then try again.");
  }
}

/** The values of one length-delimited field of an encoded message. */
function field(message: Uint8Array, number: number): Buffer[] {
  const reader = new BinaryReader(message);
  const values = [];
  while (reader.pos < reader.len) {
    const [found, type] = reader.tag();
    if (found === number && type === WireType.LengthDelimited) values.push(Buffer.from(reader.bytes()));
    else reader.skip(type);
  }
  return values;
}

const text = (message: Uint8Array, number: number): string => field(message, number)[0]?.toString() ?? "";

/** The encoded `google.rpc.ErrorInfo` among the details of a `google.rpc.Status`. */
function errorInfo(error: ServiceError): Buffer | undefined {
  const [encoded] = error.metadata.get("grpc-status-details-bin");
  if (!(encoded instanceof Buffer)) return undefined;
  const detail = field(encoded, 3).find((any) => text(any, 1).endsWith("/google.rpc.ErrorInfo"));
  return detail && field(detail, 2)[0];
}

/** Whether gRPC itself is saying that the other end went away. */
function isBroken({ code, details }: ServiceError): boolean {
  return code === status.UNAVAILABLE || code === status.CANCELLED || (code === status.INTERNAL && details.includes("RST_STREAM"));
}

export function fromStatus(error: ServiceError): HermesdError {
  const info = errorInfo(error);
  if (!info) return isBroken(error) ? new ConnectionLost() : new HermesdError(status[error.code], error.details);
  const remedy = field(info, 3).find((entry) => text(entry, 1) === "remedy");
  return new HermesdError(text(info, 1), error.details, remedy && text(remedy, 2));
}
