"""The daemon's calls and messages, with types. `proto/hermes/v1` explains each field.

Written by `generate.py`; do not edit. Enums are their names, and bytes are base64.
"""

from __future__ import annotations

import os
from typing import Literal, NotRequired, TypedDict, Unpack, cast

from hermesd.client import Client, Stream, new_request_id


class AcquireLeaseRequest(TypedDict, total=False):
    profile: str
    session_id: str
    surface: str
    pid: int
    metadata_json: str
    request_id: str
    caller_pid: int


class AdoptJobsRequest(TypedDict, total=False):
    profile: str
    jobs: list[str]
    all: bool
    without_clones: bool
    force: bool


class AppendMessagesRequest(TypedDict, total=False):
    profile: str
    request_id: str
    session_id: str
    messages: list[NewMessageInput]


class ArchiveSessionsRequest(TypedDict, total=False):
    profile: str
    request_id: str
    session_ids: list[str]
    unarchive: bool


class BackupSourceInput(TypedDict, total=False):
    name: str
    target: str
    identity_file: str
    as_taken: bool


class CatchUpIndexRequest(TypedDict, total=False):
    profile: str


class CheckpointDatabaseRequest(TypedDict, total=False):
    profile: str
    database: str


class CreateBackupRequest(TypedDict, total=False):
    profile: str
    all_profiles: bool
    label: str
    target: str
    recipients: list[str]
    if_changed: bool


class CreateJobRequest(TypedDict, total=False):
    profile: str
    request_id: str
    fields: CronJobFieldsInput
    paused: bool


class CreateSessionRequest(TypedDict, total=False):
    profile: str
    request_id: str
    session_id: str
    source: str
    title: str
    model: str
    model_config_json: str
    system_prompt: str
    user_id: str
    parent_session_id: str
    cwd: str
    started_at: float


class CronJobFieldsInput(TypedDict, total=False):
    schedule: str
    prompt: str
    name: str
    deliver: str
    repeat: int
    script: str
    no_agent: bool
    workdir: str
    model: str
    provider: str
    clear_skills: bool
    remove_skills: list[str]
    add_skills: list[str]
    time_zone: str


class DeleteBackupsRequest(TypedDict, total=False):
    profile: str
    target: str
    ids: list[str]
    orphaned: bool
    dry_run: bool


class DeleteSessionsRequest(TypedDict, total=False):
    profile: str
    request_id: str
    session_ids: list[str]
    dry_run: bool
    expected_messages: int
    forever: bool


class DismissFindingsRequest(TypedDict, total=False):
    profile: str
    ids: list[str]
    subject: str
    all: bool


class EmptyTrashRequest(TypedDict, total=False):
    profile: str
    selection: TrashSelectionInput
    dry_run: bool


class EndSessionRequest(TypedDict, total=False):
    profile: str
    request_id: str
    session_id: str
    end_reason: str


class EraseSecretRequest(TypedDict, total=False):
    profile: str
    all_profiles: bool
    secret: str
    force: bool
    dry_run: bool
    identity_file: str
    delete_unreadable: bool


class ExportSessionsRequest(TypedDict, total=False):
    profile: str
    session_ids: list[str]
    encoding: Literal["EXPORT_ENCODING_UNSPECIFIED", "EXPORT_ENCODING_JSONL", "EXPORT_ENCODING_RECORDS"]
    redact: bool
    only_live: bool


class FlushGatewayRequest(TypedDict, total=False):
    profile: str
    timeout_seconds: float


class ForgetMachineRequest(TypedDict, total=False):
    profile: str
    machine: str


class GetCronStatusRequest(TypedDict, total=False):
    profile: str


class GetDaemonRequest(TypedDict, total=False):
    pass


class GetDatabaseUsageRequest(TypedDict, total=False):
    profile: str
    database: str


class GetDiagnosisRequest(TypedDict, total=False):
    profile: str


class GetGatewayRequest(TypedDict, total=False):
    profile: str


class GetInsightsRequest(TypedDict, total=False):
    profile: str
    days: int
    source: str
    time_zone: str
    profiles: list[str]
    job_id: str


class GetJobRequest(TypedDict, total=False):
    profile: str
    job: str


class GetMetricsRequest(TypedDict, total=False):
    pass


class GetRunRequest(TypedDict, total=False):
    profile: str
    run_id: str
    wait_seconds: float


class GetSessionRequest(TypedDict, total=False):
    profile: str
    session: str
    include_row_json: bool
    include_totals: bool


class GetStatsRequest(TypedDict, total=False):
    profile: str


class GetSyncKeyRequest(TypedDict, total=False):
    profile: str


class GetSyncStatusRequest(TypedDict, total=False):
    profile: str


class InitSyncRequest(TypedDict, total=False):
    profile: str
    server: SyncServerInput


class JobRecordChangeInput(TypedDict, total=False):
    before_json: str
    after_json: str


class JoinSyncRequest(TypedDict, total=False):
    profile: str
    server: SyncServerInput
    key: str


class LeaveSyncRequest(TypedDict, total=False):
    profile: str


class ListBackupsRequest(TypedDict, total=False):
    profile: str
    target: str
    all_profiles: bool


class ListClientsRequest(TypedDict, total=False):
    pass


class ListFindingsRequest(TypedDict, total=False):
    pass


class ListJobsRequest(TypedDict, total=False):
    profile: str
    include_disabled: bool
    limit: int
    cursor: str


class ListKeptDatabasesRequest(TypedDict, total=False):
    profile: str


class ListLeasesRequest(TypedDict, total=False):
    profile: str
    session_leases_only: bool


class ListMessagesRequest(TypedDict, total=False):
    profile: str
    session_id: str
    whole_conversation: bool
    limit: int
    after_id: int
    before_id: int
    from_end: bool
    include_compacted: bool
    include_rewound: bool
    max_text_bytes: int
    include_row_json: bool
    as_transcript: bool
    locate_id: int


class ListProfilesRequest(TypedDict, total=False):
    pass


class ListRunsRequest(TypedDict, total=False):
    profile: str
    job: str
    limit: int
    cursor: str


class ListSessionsRequest(TypedDict, total=False):
    profile: str
    limit: int
    cursor: str
    offset: int
    order: Literal["SESSION_ORDER_UNSPECIFIED", "SESSION_ORDER_STARTED", "SESSION_ORDER_RECENT"]
    sources: list[str]
    exclude_sources: list[str]
    cwd: str
    workspace: str
    query: str
    min_messages: int
    archived: Literal[
        "ARCHIVED_SESSIONS_UNSPECIFIED",
        "ARCHIVED_SESSIONS_EXCLUDE",
        "ARCHIVED_SESSIONS_INCLUDE",
        "ARCHIVED_SESSIONS_ONLY",
    ]
    only_pinned: bool
    include_hidden: bool
    include_subagents: bool
    include_children: bool
    include_row_json: bool
    include_totals: bool
    filter: SessionFilterInput


class ListTrashRequest(TypedDict, total=False):
    profile: str
    limit: int


class ListenForRunsRequest(TypedDict, total=False):
    profile: str


class MatchSessionsRequest(TypedDict, total=False):
    profile: str
    filter: SessionFilterInput
    archived: Literal[
        "ARCHIVED_SESSIONS_UNSPECIFIED",
        "ARCHIVED_SESSIONS_EXCLUDE",
        "ARCHIVED_SESSIONS_INCLUDE",
        "ARCHIVED_SESSIONS_ONLY",
    ]
    include_open: bool


class MergeJobRecordsRequest(TypedDict, total=False):
    profile: str
    changes: list[JobRecordChangeInput]
    bookkeeping: bool
    run_error: str
    delivery_error: str


class MissingHookInput(TypedDict, total=False):
    module: str
    problem: str


class NewMessageInput(TypedDict, total=False):
    role: str
    content: str
    content_json: str
    timestamp: float
    tool_calls_json: str
    tool_call_id: str
    tool_name: str
    reasoning: str
    finish_reason: str
    token_count: int
    columns_json: str


class OptimizeIndexRequest(TypedDict, total=False):
    profile: str
    rebuild: bool
    vacuum: bool


class OptimizeStorageRequest(TypedDict, total=False):
    profile: str
    no_vacuum: bool


class PauseJobRequest(TypedDict, total=False):
    profile: str
    request_id: str
    job: str
    reason: str


class PinSessionsRequest(TypedDict, total=False):
    profile: str
    request_id: str
    session_ids: list[str]
    unpin: bool


class PositionInput(TypedDict, total=False):
    epoch: str
    revision: int


class PreviewScheduleRequest(TypedDict, total=False):
    profile: str
    schedule: str
    after: float
    time_zone: str
    count: int


class PruneSessionsRequest(TypedDict, total=False):
    profile: str
    filter: SessionFilterInput
    include_archived: bool
    include_abandoned: bool
    dry_run: bool
    only_session_ids: list[str]
    only_abandoned: bool
    forever: bool


class PublishGatewayRequest(TypedDict, total=False):
    profile: str
    fields_json: str
    caller_pid: int


class ReadJobRecordsRequest(TypedDict, total=False):
    profile: str
    job_id: str
    without_resting: bool


class ReleaseBoardRequest(TypedDict, total=False):
    path: str


class ReleaseLeaseRequest(TypedDict, total=False):
    profile: str
    lease_id: str
    session_id: str


class ReleaseProfileRequest(TypedDict, total=False):
    profile: str


class ReleaseRunRequest(TypedDict, total=False):
    profile: str
    run_id: str
    process_id: str
    error: str


class ReloadDaemonRequest(TypedDict, total=False):
    pass


class RemoveJobRequest(TypedDict, total=False):
    profile: str
    request_id: str
    job: str


class RenameSessionRequest(TypedDict, total=False):
    profile: str
    request_id: str
    session_id: str
    title: str


class RepairStoreRequest(TypedDict, total=False):
    profile: str
    check_only: bool


class ReplaceLeasesRequest(TypedDict, total=False):
    profile: str
    entries_json: str
    caller_pid: int
    pid_namespace: str


class ReportDamageRequest(TypedDict, total=False):
    profile: str


class ReportMissingHooksRequest(TypedDict, total=False):
    profile: str
    python: str
    hooks: list[MissingHookInput]


class RestoreBackupRequest(TypedDict, total=False):
    profile: str
    source: BackupSourceInput
    session_id: str
    only: str
    dry_run: bool
    sessions: list[str]
    or_older: bool


class RestoreFromTrashRequest(TypedDict, total=False):
    profile: str
    selection: TrashSelectionInput
    dry_run: bool


class RestoreToTimeRequest(TypedDict, total=False):
    profile: str
    time: float
    sessions: list[str]
    dry_run: bool


class ResumeJobRequest(TypedDict, total=False):
    profile: str
    request_id: str
    job: str


class RunDoctorRequest(TypedDict, total=False):
    profile: str
    deep: bool
    fix: bool
    python: str


class RunDueJobsRequest(TypedDict, total=False):
    profile: str


class RunJobRequest(TypedDict, total=False):
    profile: str
    request_id: str
    job: str


class SearchMessagesRequest(TypedDict, total=False):
    profile: str
    query: str
    prefix: bool
    mode: Literal[
        "SEARCH_MODE_UNSPECIFIED",
        "SEARCH_MODE_WORDS",
        "SEARCH_MODE_SUBSTRING",
        "SEARCH_MODE_ANY_TERM",
        "SEARCH_MODE_SIMILAR",
    ]
    order: Literal["SEARCH_ORDER_UNSPECIFIED", "SEARCH_ORDER_RELEVANCE", "SEARCH_ORDER_NEWEST", "SEARCH_ORDER_OLDEST"]
    sources: list[str]
    exclude_sources: list[str]
    roles: list[str]
    since: float
    until: float
    session_id: str
    include_inactive: bool
    include_context: bool
    limit: int
    cursor: str
    offset: int
    by_conversation: bool
    started_since: float
    started_until: float
    asking_session_id: str


class SendTestAlertRequest(TypedDict, total=False):
    pass


class SessionFilterInput(TypedDict, total=False):
    active_before: float
    active_after: float
    started_before: float
    started_after: float
    source: str
    user_id: str
    chat_id: str
    chat_type: str
    end_reason: str
    provider: str
    title: str
    model: str
    branch: str
    cwd: str
    min_messages: int
    max_messages: int
    min_tokens: int
    max_tokens: int
    min_tool_calls: int
    max_tool_calls: int
    min_cost_usd: float
    max_cost_usd: float


class SetJournalModeRequest(TypedDict, total=False):
    profile: str
    database: str
    mode: str


class ShrinkDatabaseRequest(TypedDict, total=False):
    profile: str
    dry_run: bool
    keep_search: bool


class StopDaemonRequest(TypedDict, total=False):
    pass


class SyncNowRequest(TypedDict, total=False):
    profile: str
    resend: bool


class SyncServerInput(TypedDict, total=False):
    url: str
    password: str
    machine_name: str


class TakeRunRequest(TypedDict, total=False):
    profile: str
    run_id: str
    process_id: str
    decline: bool


class TrashSelectionInput(TypedDict, total=False):
    sessions: list[str]
    batch: str
    all: bool


class UpdateJobRequest(TypedDict, total=False):
    profile: str
    request_id: str
    job: str
    fields: CronJobFieldsInput


class VacuumDatabaseRequest(TypedDict, total=False):
    profile: str
    database: str


class VerifyBackupRequest(TypedDict, total=False):
    profile: str
    source: BackupSourceInput


class WatchChangesRequest(TypedDict, total=False):
    profile: str
    topics: list[
        Literal[
            "TOPIC_UNSPECIFIED",
            "TOPIC_SESSION",
            "TOPIC_MESSAGE",
            "TOPIC_JOB",
            "TOPIC_RUN",
            "TOPIC_LEASE",
            "TOPIC_STATUS",
            "TOPIC_FINDING",
            "TOPIC_STORE",
        ]
    ]
    after: PositionInput


class AcquireLeaseResponse(TypedDict):
    lease: NotRequired[Lease]


class ActivityInsights(TypedDict):
    by_day: list[WeekdayCount]
    by_hour: list[HourCount]
    busiest_day: NotRequired[WeekdayCount]
    busiest_hour: NotRequired[HourCount]
    active_days: int
    max_streak: int


class AdoptJobsResponse(TypedDict):
    count: int
    jobs: list[CronJobSummary]
    health: NotRequired[CronHealth]


class AppendMessagesResponse(TypedDict):
    message_ids: list[int]


class ArchiveSessionsResponse(TypedDict):
    changed: int


class Backup(TypedDict):
    id: str
    profile: str
    created_at: float
    kind: str
    label: str
    location: str
    size_bytes: int
    encrypted: bool
    sessions: NotRequired[int]
    messages: NotRequired[int]
    cron_jobs: NotRequired[int]
    files: list[BackupFile]
    notes: list[str]
    orphaned: bool
    of_another_home: bool
    home_files: list[str]
    left_out: list[LeftOut]


class BackupFile(TypedDict):
    path: str
    size_bytes: int
    sha256: str


class CatchUpIndexResponse(TypedDict):
    pass


class Change(TypedDict):
    revision: int
    profile: str
    topic: Literal[
        "TOPIC_UNSPECIFIED",
        "TOPIC_SESSION",
        "TOPIC_MESSAGE",
        "TOPIC_JOB",
        "TOPIC_RUN",
        "TOPIC_LEASE",
        "TOPIC_STATUS",
        "TOPIC_FINDING",
        "TOPIC_STORE",
    ]
    operation: Literal["OPERATION_UNSPECIFIED", "OPERATION_CREATED", "OPERATION_UPDATED", "OPERATION_DELETED"]
    id: str
    parent_id: str
    time: float


class CheckpointDatabaseResponse(TypedDict):
    path: str
    wal_bytes_before: int
    wal_bytes_after: int
    outcome: str
    reason: str


class ConnectedClient(TypedDict):
    pid: NotRequired[int]
    command: str
    connections: int
    connected_at: float


class ConversationTotals(TypedDict):
    message_count: int
    tool_call_count: int
    total_tokens: int
    cost_usd: float
    compactions: int


class CreateBackupResponse(TypedDict):
    progress: NotRequired[Progress]
    result: NotRequired[CreateBackupResult]


class CreateBackupResult(TypedDict):
    profile: str
    status: str
    backup: NotRequired[Backup]
    removed: list[str]
    error: str


class CreateJobResponse(TypedDict):
    job: NotRequired[CronJob]
    next_runs: list[float]
    health: NotRequired[CronHealth]
    notes: list[str]


class CreateSessionResponse(TypedDict):
    session: NotRequired[Session]


class CronHealth(TypedDict):
    firing: bool
    cause: str
    remedy: str
    overdue_since: NotRequired[float]
    time_zone: str
    file_error: str
    failing_count: int
    resting_count: int
    adopt_command: str


class CronJob(TypedDict):
    id: str
    name: str
    prompt: str
    skills: list[str]
    script: str
    no_agent: bool
    workdir: str
    deliver: str
    model: str
    provider: str
    schedule_kind: str
    schedule_display: str
    repeat_times: NotRequired[int]
    repeat_completed: int
    enabled: bool
    state: str
    paused_reason: str
    created_at: NotRequired[float]
    next_run_at: NotRequired[float]
    last_run_at: NotRequired[float]
    last_status: str
    last_error: str
    last_delivery_error: str
    problem: str
    latest_run: NotRequired[CronRun]
    record_json: str
    failures_in_a_row: int
    status: str
    overdue: NotRequired[OverdueJob]
    runs_left: NotRequired[int]
    time_zone: str


class CronJobChange(TypedDict):
    id: str
    name: str
    change: str


class CronJobSummary(TypedDict):
    id: str
    name: str
    next_run_at: NotRequired[float]


class CronRun(TypedDict):
    id: str
    job_id: str
    job_name: str
    status: str
    source: str
    scheduled_at: NotRequired[float]
    claimed_at: float
    started_at: NotRequired[float]
    finished_at: NotRequired[float]
    error: str
    pid: int
    process_id: str
    process_started_at: NotRequired[int]


class DaemonInfo(TypedDict):
    version: str
    pid: int
    root: str
    socket: str
    started_at: float
    sqlite_version: str


class DailyUsage(TypedDict):
    date: str
    model: str
    source: str
    sessions: int
    messages: int
    tool_calls: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    total_tokens: int
    cost: float
    actual_cost: float
    cost_usd: float


class DatabaseHolder(TypedDict):
    database: str
    kind: str
    pid: NotRequired[int]
    command: str
    locks: list[str]
    activity: str
    transaction_seconds: NotRequired[float]


class DeleteBackupsResponse(TypedDict):
    backups: list[Backup]


class DeleteSessionsResponse(TypedDict):
    progress: NotRequired[Progress]
    removed: NotRequired[RemovedSessions]
    session_ids: list[str]
    batch: str


class Diagnosis(TypedDict):
    profile: str
    healthy: bool
    deep: bool
    findings: list[Finding]
    checks: list[DoctorCheck]
    databases: list[StoreInfo]
    holders: list[DatabaseHolder]
    fixes: list[DoctorFix]
    disk_free_bytes: int


class DismissFindingsResponse(TypedDict):
    dismissed: list[Finding]


class DoctorCheck(TypedDict):
    topic: str
    summary: str


class DoctorFix(TypedDict):
    finding: str
    done: bool
    message: str


class EmptiedTrash(TypedDict):
    conversations: list[TrashedConversation]


class EmptyTrashResponse(TypedDict):
    progress: NotRequired[Progress]
    result: NotRequired[EmptiedTrash]


class EndSessionResponse(TypedDict):
    session: NotRequired[Session]


class EraseSecretResponse(TypedDict):
    progress: NotRequired[Progress]
    result: NotRequired[ErasedSecret]


class ErasedSecret(TypedDict):
    dry_run: bool
    gone: bool
    found: list[SecretPlace]
    left: list[SecretPlace]
    out_of_reach: list[SecretPlace]
    deleted: list[SecretPlace]
    client_pids: list[int]


class ExportRecord(TypedDict):
    session: NotRequired[Session]
    message: NotRequired[Message]


class ExportSessionsResponse(TypedDict):
    jsonl: str
    records: list[ExportRecord]
    sessions_done: int
    sessions_total: int
    warnings: list[str]


class FailingJob(TypedDict):
    job_id: str
    job_name: str
    failures_in_a_row: int
    error: str


class Finding(TypedDict):
    id: str
    severity: Literal["SEVERITY_UNSPECIFIED", "SEVERITY_INFO", "SEVERITY_WARNING", "SEVERITY_ERROR"]
    message: str
    remedy: str
    profile: str
    subject: str
    since: float
    until_dismissed: bool


class FlushGatewayResponse(TypedDict):
    flushed: bool


class ForgetMachineResponse(TypedDict):
    name: str


class Gateway(TypedDict):
    state: str
    recorded_state: str
    liveness: Literal["LIVENESS_UNSPECIFIED", "LIVENESS_ALIVE", "LIVENESS_DEAD", "LIVENESS_UNKNOWN"]
    pid: int
    exit_reason: NotRequired[str]
    desired_state: NotRequired[str]
    active_agents: int
    platforms: list[GatewayPlatform]
    served_profiles: list[str]
    updated_at: NotRequired[float]


class GatewayPlatform(TypedDict):
    name: str
    state: str
    error_code: NotRequired[str]
    error_message: NotRequired[str]
    updated_at: NotRequired[float]


class GetCronStatusResponse(TypedDict):
    health: NotRequired[CronHealth]
    clock_on: bool
    gateway_pid: NotRequired[int]
    runner_python: str
    jobs: int
    active_jobs: int
    next_jobs: list[CronJob]
    overdue: list[OverdueJob]
    running: list[CronRun]
    problems: list[str]
    overdue_count: int
    running_count: int
    problem_count: int
    failing: list[FailingJob]
    resting: list[CronJobSummary]


class GetDaemonResponse(TypedDict):
    daemon: NotRequired[DaemonInfo]


class GetDatabaseUsageResponse(TypedDict):
    path: str
    database_bytes: int
    wal_bytes: int
    free_bytes: int
    disk_free_bytes: int
    categories: list[UsageShare]
    objects: list[UsageShare]
    sources: list[SourceUsage]
    largest_sessions: list[SessionUsage]


class GetDiagnosisResponse(TypedDict):
    diagnosis: NotRequired[Diagnosis]


class GetGatewayResponse(TypedDict):
    gateway: NotRequired[Gateway]
    record_json: str


class GetInsightsResponse(TypedDict):
    days: int
    source_filter: NotRequired[str]
    empty: bool
    generated_at: float
    overview: NotRequired[InsightsOverview]
    models: list[ModelInsight]
    platforms: list[PlatformInsight]
    tools: list[ToolInsight]
    skills: NotRequired[SkillInsights]
    activity: NotRequired[ActivityInsights]
    top_sessions: list[RecordSession]
    daily: list[DailyUsage]
    warnings: list[str]
    jobs: list[JobInsight]
    profiles: list[ProfileInsight]


class GetJobResponse(TypedDict):
    job: NotRequired[CronJob]
    next_runs: list[float]
    health: NotRequired[CronHealth]


class GetMetricsResponse(TypedDict):
    text: str


class GetRunResponse(TypedDict):
    run: NotRequired[CronRun]
    output: NotRequired[str]
    output_path: str
    output_truncated: bool


class GetSessionResponse(TypedDict):
    profile: str
    session: NotRequired[Session]
    lineage: list[Session]
    children: list[Session]
    resume_id: str


class GetStatsResponse(TypedDict):
    total: int
    active_store: int
    archived: int
    messages: int
    by_source: dict[str, int]
    size_bytes: int


class GetSyncKeyResponse(TypedDict):
    key: str


class GetSyncStatusResponse(TypedDict):
    enabled: bool
    server: str
    error: str
    remedy: str
    machines: list[SyncMachine]
    to_send: int
    to_fetch: int
    waiting: list[str]
    held: list[HeldSession]
    conflicts: list[SyncConflict]


class HeldSession(TypedDict):
    session: str
    why: str


class HourCount(TypedDict):
    hour: int
    count: int


class InitSyncResponse(TypedDict):
    key: str


class InsightsOverview(TypedDict):
    total_sessions: int
    total_messages: int
    total_tool_calls: int
    total_input_tokens: int
    total_output_tokens: int
    total_cache_read_tokens: int
    total_cache_write_tokens: int
    total_tokens: int
    estimated_cost: float
    actual_cost: float
    total_hours: float
    avg_session_duration: float
    avg_messages_per_session: float
    avg_tokens_per_session: float
    user_messages: int
    assistant_messages: int
    tool_messages: int
    date_range_start: NotRequired[float]
    date_range_end: NotRequired[float]
    cost_usd: float
    unbilled_cost_usd: float


class JobInsight(TypedDict):
    profile: str
    job_id: str
    runs: int
    total_tokens: int
    cost_usd: float


class JoinSyncResponse(TypedDict):
    pass


class Lease(TypedDict):
    lease_id: str
    session_id: str
    kind: Literal["LEASE_KIND_UNSPECIFIED", "LEASE_KIND_SESSION", "LEASE_KIND_TURN", "LEASE_KIND_COMPRESSION"]
    surface: str
    pid: int
    liveness: Literal["LIVENESS_UNSPECIFIED", "LIVENESS_ALIVE", "LIVENESS_DEAD", "LIVENESS_UNKNOWN"]
    started_at: NotRequired[float]
    updated_at: NotRequired[float]
    expires_at: NotRequired[float]
    metadata_json: str


class LeaveSyncResponse(TypedDict):
    server_error: str


class LeftOut(TypedDict):
    path: str
    reason: str


class ListBackupsResponse(TypedDict):
    backups: list[Backup]
    target_error: str


class ListClientsResponse(TypedDict):
    clients: list[ConnectedClient]


class ListFindingsResponse(TypedDict):
    findings: list[Finding]


class ListJobsResponse(TypedDict):
    jobs: list[CronJob]
    next_cursor: str
    health: NotRequired[CronHealth]


class ListKeptDatabasesResponse(TypedDict):
    databases: list[StoreInfo]


class ListLeasesResponse(TypedDict):
    leases: list[Lease]
    max_concurrent_sessions: NotRequired[int]


class ListMessagesResponse(TypedDict):
    messages: list[Message]
    has_more: bool
    located_id: NotRequired[int]


class ListProfilesResponse(TypedDict):
    profiles: list[Profile]


class ListRunsResponse(TypedDict):
    runs: list[CronRun]
    next_cursor: str


class ListSessionsResponse(TypedDict):
    sessions: list[Session]
    next_cursor: str


class ListTrashResponse(TypedDict):
    conversations: list[TrashedConversation]
    total: int
    days: int


class ListenForRunsResponse(TypedDict):
    run_id: str


class MaintenanceResult(TypedDict):
    path: str
    bytes_before: int
    bytes_after: int
    free_bytes: int
    vacuumed: bool
    rebuilt: bool
    segments_before: int
    segments_after: int
    seconds: float
    notes: list[str]


class MatchSessionsResponse(TypedDict):
    sessions: list[MatchedSession]
    spared: list[SparedSession]


class MatchedSession(TypedDict):
    id: str
    session_ids: list[str]
    source: str
    title: str
    model: str
    started_at: NotRequired[float]
    last_active: NotRequired[float]
    message_count: int
    ended: bool
    archived: bool


class MergeJobRecordsResponse(TypedDict):
    pass


class Message(TypedDict):
    id: int
    session_id: str
    role: str
    content: str
    content_json: str
    timestamp: NotRequired[float]
    tool_calls_json: str
    tool_call_id: str
    tool_name: str
    reasoning: str
    finish_reason: str
    token_count: NotRequired[int]
    platform_message_id: str
    state: Literal[
        "MESSAGE_STATE_UNSPECIFIED", "MESSAGE_STATE_LIVE", "MESSAGE_STATE_COMPACTED", "MESSAGE_STATE_REWOUND"
    ]
    display_kind: str
    truncated: bool
    unreadable_columns: list[str]
    row_json: str
    after_compaction: bool
    is_copy: bool


class ModelInsight(TypedDict):
    model: str
    sessions: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int
    total_tokens: int
    api_calls: int
    tool_calls: int
    cost: float
    actual_cost: float
    cost_usd: float


class OptimizeIndexResponse(TypedDict):
    progress: NotRequired[Progress]
    result: NotRequired[MaintenanceResult]


class OptimizeStorageResponse(TypedDict):
    progress: NotRequired[Progress]
    result: NotRequired[MaintenanceResult]


class OverdueJob(TypedDict):
    job_id: str
    job_name: str
    due_at: float
    cause: str


class PauseJobResponse(TypedDict):
    job: NotRequired[CronJob]


class PinSessionsResponse(TypedDict):
    changed: int


class PlatformInsight(TypedDict):
    platform: str
    sessions: int
    messages: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    total_tokens: int
    tool_calls: int
    cost: float
    actual_cost: float
    cost_usd: float


class Position(TypedDict):
    epoch: str
    revision: int


class PreviewScheduleResponse(TypedDict):
    schedule_kind: str
    schedule_display: str
    next_runs: list[float]
    time_zone: str


class Profile(TypedDict):
    name: str
    home: str
    stores: list[StoreInfo]


class ProfileInsight(TypedDict):
    profile: str
    sessions: int
    messages: int
    total_tokens: int
    cost_usd: float


class Progress(TypedDict):
    step: str
    done: int
    total: int


class PruneSessionsResponse(TypedDict):
    sessions: list[MatchedSession]
    spared: list[SparedSession]
    progress: NotRequired[Progress]
    removed: NotRequired[RemovedSessions]
    batch: str


class PublishGatewayResponse(TypedDict):
    pass


class ReadJobRecordsResponse(TypedDict):
    records_json: str


class RecordSession(TypedDict):
    label: str
    session_id: str
    value: str
    date: str


class ReleaseBoardResponse(TypedDict):
    pass


class ReleaseLeaseResponse(TypedDict):
    released: list[Lease]


class ReleaseProfileResponse(TypedDict):
    pass


class ReleaseRunResponse(TypedDict):
    pass


class ReloadDaemonResponse(TypedDict):
    pass


class RemoveJobResponse(TypedDict):
    job: NotRequired[CronJob]


class RemovedSessions(TypedDict):
    conversations: int
    sessions: int
    messages: int
    transcript_messages: NotRequired[int]


class RenameSessionResponse(TypedDict):
    session: NotRequired[Session]


class RepairStoreResponse(TypedDict):
    progress: NotRequired[Progress]
    result: NotRequired[RepairStoreResult]


class RepairStoreResult(TypedDict):
    database: str
    healthy: bool
    action: str
    problems: list[str]
    sessions_recovered: int
    messages_recovered: int
    sessions_lost: int
    messages_lost: int
    losses_exact: bool
    sessions_from_backup: int
    messages_from_backup: int
    messages_partial: int
    backup: str
    kept_damaged: str
    notes: list[str]
    remedy: str


class ReplaceLeasesResponse(TypedDict):
    pass


class ReportDamageResponse(TypedDict):
    pass


class ReportMissingHooksResponse(TypedDict):
    pass


class RestoreBackupResponse(TypedDict):
    progress: NotRequired[Progress]
    result: NotRequired[RestoreBackupResult]


class RestoreBackupResult(TypedDict):
    source: str
    dry_run: bool
    files: list[str]
    sessions_restored: int
    messages_restored: int
    sessions_replaced: NotRequired[int]
    messages_replaced: NotRequired[int]
    cron_jobs_restored: NotRequired[int]
    kept_backup: str
    kept_damaged: list[str]
    notes: list[str]
    sessions: list[RestoredSession]
    cron_changes: list[CronJobChange]
    creates_profile: bool


class RestoreFromTrashResponse(TypedDict):
    progress: NotRequired[Progress]
    result: NotRequired[RestoredSessions]


class RestoreToTimeResponse(TypedDict):
    progress: NotRequired[Progress]
    result: NotRequired[RestoredSessions]


class RestoredSession(TypedDict):
    id: str
    title: str
    messages: int
    source: str
    replaces: bool


class RestoredSessions(TypedDict):
    dry_run: bool
    changes: list[SessionChange]
    in_use: list[str]
    notes: list[str]
    undo_time: NotRequired[float]


class ResumeJobResponse(TypedDict):
    job: NotRequired[CronJob]
    next_runs: list[float]
    health: NotRequired[CronHealth]


class RunDoctorResponse(TypedDict):
    progress: NotRequired[Progress]
    diagnosis: NotRequired[Diagnosis]


class RunDueJobsResponse(TypedDict):
    run_ids: list[str]


class RunJobResponse(TypedDict):
    run: NotRequired[CronRun]


class SearchContextMessage(TypedDict):
    role: str
    content: str


class SearchHighlight(TypedDict):
    start: int
    end: int


class SearchHit(TypedDict):
    id: int
    session_id: str
    role: str
    snippet: str
    highlights: list[SearchHighlight]
    timestamp: NotRequired[float]
    tool_name: NotRequired[str]
    source: str
    model: NotRequired[str]
    session_started: NotRequired[float]
    session_title: NotRequired[str]
    context: list[SearchContextMessage]
    conversation_name: str
    line: int
    in_tool_calls: bool
    mode: Literal[
        "SEARCH_MODE_UNSPECIFIED",
        "SEARCH_MODE_WORDS",
        "SEARCH_MODE_SUBSTRING",
        "SEARCH_MODE_ANY_TERM",
        "SEARCH_MODE_SIMILAR",
    ]
    in_title: bool
    conversation_id: str
    name_highlights: list[SearchHighlight]
    job_id: str
    score: float


class SearchMessagesResponse(TypedDict):
    hits: list[SearchHit]
    next_cursor: str
    mode: Literal[
        "SEARCH_MODE_UNSPECIFIED",
        "SEARCH_MODE_WORDS",
        "SEARCH_MODE_SUBSTRING",
        "SEARCH_MODE_ANY_TERM",
        "SEARCH_MODE_SIMILAR",
    ]
    warnings: list[str]


class SecretPlace(TypedDict):
    profile: str
    kind: str
    name: str
    detail: str


class SendTestAlertResponse(TypedDict):
    channels: list[str]


class Session(TypedDict):
    id: str
    source: str
    title: str
    preview: str
    model: str
    user_id: str
    parent_session_id: str
    kind: Literal[
        "SESSION_KIND_UNSPECIFIED",
        "SESSION_KIND_ROOT",
        "SESSION_KIND_CONTINUATION",
        "SESSION_KIND_BRANCH",
        "SESSION_KIND_RESET",
        "SESSION_KIND_DELEGATE",
        "SESSION_KIND_CHILD",
    ]
    started_at: NotRequired[float]
    ended_at: NotRequired[float]
    ended: bool
    end_reason: str
    last_active: NotRequired[float]
    message_count: int
    tool_call_count: int
    input_tokens: int
    output_tokens: int
    cost_usd: NotRequired[float]
    billing_provider: str
    cwd: str
    git_branch: str
    workspace: str
    archived: bool
    pinned: bool
    hidden: bool
    lineage_ids: list[str]
    unreadable_columns: list[str]
    row_json: str
    conversation_name: str
    totals: NotRequired[ConversationTotals]


class SessionChange(TypedDict):
    id: str
    conversation_id: str
    title: str
    action: str
    messages_before: int
    messages_after: int


class SessionUsage(TypedDict):
    id: str
    source: str
    messages: int
    text_bytes: int


class SetJournalModeResponse(TypedDict):
    path: str
    previous_mode: str
    mode: str
    notes: list[str]


class ShrinkDatabaseResponse(TypedDict):
    progress: NotRequired[Progress]
    result: NotRequired[ShrunkDatabase]


class ShrinkStep(TypedDict):
    name: str
    description: str
    bytes: int
    cost: str


class ShrunkDatabase(TypedDict):
    dry_run: bool
    steps: list[ShrinkStep]
    bytes_before: int
    bytes_after: int


class SkillInsight(TypedDict):
    skill: str
    view_count: int
    manage_count: int
    total_count: int
    percentage: float
    last_used_at: NotRequired[float]


class SkillInsights(TypedDict):
    summary: NotRequired[SkillSummary]
    top_skills: list[SkillInsight]


class SkillSummary(TypedDict):
    total_skill_loads: int
    total_skill_edits: int
    total_skill_actions: int
    distinct_skills_used: int


class SourceUsage(TypedDict):
    source: str
    sessions: int
    messages: int
    text_bytes: int


class SparedSession(TypedDict):
    id: str
    reason: str
    message: str


class StopDaemonResponse(TypedDict):
    pid: int


class StoreInfo(TypedDict):
    profile: str
    name: str
    path: str
    state: Literal[
        "STORE_STATE_UNSPECIFIED", "STORE_STATE_OWNED", "STORE_STATE_SHARED", "STORE_STATE_DAMAGED", "STORE_STATE_KEPT"
    ]
    journal_mode: str
    size_bytes: int
    wal_bytes: int
    filesystem: str
    queue_depth: int
    problem: str


class SyncConflict(TypedDict):
    session: str
    branch: str
    title: str


class SyncMachine(TypedDict):
    id: str
    name: str
    is_this: bool
    seen_at: float
    behind: int
    lag_seconds: float
    has_erasure_left: bool


class SyncNowResponse(TypedDict):
    progress: NotRequired[Progress]
    result: NotRequired[GetSyncStatusResponse]


class TakeRunResponse(TypedDict):
    job_json: str


class ToolInsight(TypedDict):
    tool: str
    count: int
    percentage: float


class TrashedConversation(TypedDict):
    id: str
    title: str
    preview: str
    source: str
    session_ids: list[str]
    messages: int
    deleted_at: float
    expires_at: float
    cause: str
    batch: str


class UpdateJobResponse(TypedDict):
    job: NotRequired[CronJob]
    next_runs: list[float]
    health: NotRequired[CronHealth]
    notes: list[str]


class UsageShare(TypedDict):
    name: str
    bytes: int
    category: str


class VacuumDatabaseResponse(TypedDict):
    progress: NotRequired[Progress]
    result: NotRequired[MaintenanceResult]


class VerifyBackupResponse(TypedDict):
    progress: NotRequired[Progress]
    result: NotRequired[VerifyBackupResult]


class VerifyBackupResult(TypedDict):
    ok: bool
    source: str
    sessions: int
    messages: int
    cron_jobs: int
    problems: list[str]
    notes: list[str]


class WatchChangesResponse(TypedDict):
    changes: list[Change]
    position: NotRequired[Position]
    resync: bool


class WeekdayCount(TypedDict):
    day: str
    count: int


class BackupsService:
    def __init__(self, client: Client) -> None:
        self._client = client

    def create_backup(self, **request: Unpack[CreateBackupRequest]) -> Stream[CreateBackupResponse]:
        """Takes a verified backup of a profile's databases, cron jobs and files while clients keep writing."""
        return self._client.stream("Backups/CreateBackup", request)

    def list_backups(self, **request: Unpack[ListBackupsRequest]) -> ListBackupsResponse:
        """Lists a profile's backups, newest first."""
        return cast("ListBackupsResponse", self._client.call("Backups/ListBackups", request, idempotent=True))

    def verify_backup(self, **request: Unpack[VerifyBackupRequest]) -> Stream[VerifyBackupResponse]:
        """Unpacks a backup into scratch space and checks its checksums and every page."""
        return self._client.stream("Backups/VerifyBackup", request)

    def restore_backup(self, **request: Unpack[RestoreBackupRequest]) -> Stream[RestoreBackupResponse]:
        """Brings back a profile, or some sessions, after keeping a verified copy of what it replaces. A profile
        that does not exist is created, except for single sessions."""
        return self._client.stream("Backups/RestoreBackup", request)

    def delete_backups(self, **request: Unpack[DeleteBackupsRequest]) -> DeleteBackupsResponse:
        """Deletes backups for good. If an id names none, nothing is deleted."""
        return cast("DeleteBackupsResponse", self._client.call("Backups/DeleteBackups", request))

    def repair_store(self, **request: Unpack[RepairStoreRequest]) -> Stream[RepairStoreResponse]:
        """Checks a profile's databases and applies the lightest cure that works."""
        return self._client.stream("Backups/RepairStore", request)


class CronService:
    def __init__(self, client: Client) -> None:
        self._client = client

    def list_jobs(self, **request: Unpack[ListJobsRequest]) -> ListJobsResponse:
        """Lists jobs in the order of the file."""
        return cast("ListJobsResponse", self._client.call("Cron/ListJobs", request, idempotent=True))

    def get_job(self, **request: Unpack[GetJobRequest]) -> GetJobResponse:
        """Returns one job and its next three due times."""
        return cast("GetJobResponse", self._client.call("Cron/GetJob", request, idempotent=True))

    def create_job(self, **request: Unpack[CreateJobRequest]) -> CreateJobResponse:
        """Adds a job. It is on disk before the reply."""
        request.setdefault("request_id", new_request_id())
        return cast("CreateJobResponse", self._client.call("Cron/CreateJob", request))

    def update_job(self, **request: Unpack[UpdateJobRequest]) -> UpdateJobResponse:
        """Changes the given fields of a job and leaves all others, known or not."""
        request.setdefault("request_id", new_request_id())
        return cast("UpdateJobResponse", self._client.call("Cron/UpdateJob", request))

    def pause_job(self, **request: Unpack[PauseJobRequest]) -> PauseJobResponse:
        """Stops a job from falling due. A run in progress carries on."""
        request.setdefault("request_id", new_request_id())
        return cast("PauseJobResponse", self._client.call("Cron/PauseJob", request))

    def resume_job(self, **request: Unpack[ResumeJobRequest]) -> ResumeJobResponse:
        """Schedules a job again, from now. Also mends a missing id or an unreadable next-run time."""
        request.setdefault("request_id", new_request_id())
        return cast("ResumeJobResponse", self._client.call("Cron/ResumeJob", request))

    def adopt_jobs(self, **request: Unpack[AdoptJobsRequest]) -> AdoptJobsResponse:
        """Makes this home the one that runs jobs which came from another. One that is overdue runs at once."""
        return cast("AdoptJobsResponse", self._client.call("Cron/AdoptJobs", request))

    def run_job(self, **request: Unpack[RunJobRequest]) -> RunJobResponse:
        """Starts a run now, paused, resting or not, and returns once it is claimed. The schedule does not move."""
        request.setdefault("request_id", new_request_id())
        return cast("RunJobResponse", self._client.call("Cron/RunJob", request))

    def remove_job(self, **request: Unpack[RemoveJobRequest]) -> RemoveJobResponse:
        """Removes a job and its saved outputs. Its runs stay in the ledger."""
        request.setdefault("request_id", new_request_id())
        return cast("RemoveJobResponse", self._client.call("Cron/RemoveJob", request))

    def list_runs(self, **request: Unpack[ListRunsRequest]) -> ListRunsResponse:
        """Lists runs, newest first."""
        return cast("ListRunsResponse", self._client.call("Cron/ListRuns", request, idempotent=True))

    def get_run(self, **request: Unpack[GetRunRequest]) -> GetRunResponse:
        """Returns one run with its output."""
        return cast("GetRunResponse", self._client.call("Cron/GetRun", request, idempotent=True))

    def get_cron_status(self, **request: Unpack[GetCronStatusRequest]) -> GetCronStatusResponse:
        """Says whether jobs are firing, and if not, why and since when."""
        return cast("GetCronStatusResponse", self._client.call("Cron/GetCronStatus", request, idempotent=True))

    def run_due_jobs(self, **request: Unpack[RunDueJobsRequest]) -> RunDueJobsResponse:
        """Claims what is due now, even if the clock is turned off."""
        return cast("RunDueJobsResponse", self._client.call("Cron/RunDueJobs", request))

    def preview_schedule(self, **request: Unpack[PreviewScheduleRequest]) -> PreviewScheduleResponse:
        """Parses a schedule and lists its due times, creating nothing."""
        return cast("PreviewScheduleResponse", self._client.call("Cron/PreviewSchedule", request, idempotent=True))

    def read_job_records(self, **request: Unpack[ReadJobRecordsRequest]) -> Stream[ReadJobRecordsResponse]:
        """For the bridge: the job records as Hermes's `load_jobs` returns them."""
        return self._client.stream("Cron/ReadJobRecords", request)

    def merge_job_records(self, **request: Unpack[MergeJobRecordsRequest]) -> MergeJobRecordsResponse:
        """For the bridge: applies what Hermes changed in the records it read, field by field. The caller holds
        Hermes's `.jobs.lock`, except for bookkeeping."""
        return cast("MergeJobRecordsResponse", self._client.call("Cron/MergeJobRecords", request))

    def listen_for_runs(self, **request: Unpack[ListenForRunsRequest]) -> Stream[ListenForRunsResponse]:
        """For the bridge: a gateway listens here for runs to take."""
        return self._client.stream("Cron/ListenForRuns", request, idempotent=True)

    def take_run(self, **request: Unpack[TakeRunRequest]) -> TakeRunResponse:
        """For the bridge: takes or declines an offered run. Only one process ever gets the job."""
        return cast("TakeRunResponse", self._client.call("Cron/TakeRun", request))

    def release_run(self, **request: Unpack[ReleaseRunRequest]) -> ReleaseRunResponse:
        """For the bridge: says that a taken run is over, so that nothing is left open."""
        return cast("ReleaseRunResponse", self._client.call("Cron/ReleaseRun", request))


class DaemonService:
    def __init__(self, client: Client) -> None:
        self._client = client

    def get_daemon(self, **request: Unpack[GetDaemonRequest]) -> GetDaemonResponse:
        """Says which daemon this is."""
        return cast("GetDaemonResponse", self._client.call("Daemon/GetDaemon", request, idempotent=True))

    def list_findings(self, **request: Unpack[ListFindingsRequest]) -> ListFindingsResponse:
        """Lists the open findings of all profiles, the gravest first. It runs no check."""
        return cast("ListFindingsResponse", self._client.call("Daemon/ListFindings", request, idempotent=True))

    def dismiss_findings(self, **request: Unpack[DismissFindingsRequest]) -> DismissFindingsResponse:
        """Forgets findings about something lost or refused. Other findings end with their cause."""
        return cast("DismissFindingsResponse", self._client.call("Daemon/DismissFindings", request))

    def send_test_alert(self, **request: Unpack[SendTestAlertRequest]) -> SendTestAlertResponse:
        """Sends a trial message in each way that `[alerts]` names, and fails if one does not work."""
        return cast("SendTestAlertResponse", self._client.call("Daemon/SendTestAlert", request))

    def reload_daemon(self, **request: Unpack[ReloadDaemonRequest]) -> ReloadDaemonResponse:
        """Reads the settings again, as SIGHUP does. Settings with a mistake change nothing."""
        return cast("ReloadDaemonResponse", self._client.call("Daemon/ReloadDaemon", request))

    def stop_daemon(self, **request: Unpack[StopDaemonRequest]) -> StopDaemonResponse:
        """Starts a clean stop, as SIGTERM does."""
        return cast("StopDaemonResponse", self._client.call("Daemon/StopDaemon", request))


class DoctorService:
    def __init__(self, client: Client) -> None:
        self._client = client

    def get_diagnosis(self, **request: Unpack[GetDiagnosisRequest]) -> GetDiagnosisResponse:
        """The quick examination. It changes nothing."""
        return cast("GetDiagnosisResponse", self._client.call("Doctor/GetDiagnosis", request, idempotent=True))

    def run_doctor(self, **request: Unpack[RunDoctorRequest]) -> Stream[RunDoctorResponse]:
        """An examination that may be deep or may fix things. Sends progress, then one diagnosis. Dropping the call
        cancels it."""
        return self._client.stream("Doctor/RunDoctor", request)


class HistoryService:
    def __init__(self, client: Client) -> None:
        self._client = client

    def list_trash(self, **request: Unpack[ListTrashRequest]) -> ListTrashResponse:
        """Lists the deleted conversations that can be brought back, the most recently deleted first."""
        return cast("ListTrashResponse", self._client.call("History/ListTrash", request, idempotent=True))

    def restore_from_trash(self, **request: Unpack[RestoreFromTrashRequest]) -> Stream[RestoreFromTrashResponse]:
        """Brings conversations back as they were just before they were deleted."""
        return self._client.stream("History/RestoreFromTrash", request)

    def empty_trash(self, **request: Unpack[EmptyTrashRequest]) -> Stream[EmptyTrashResponse]:
        """Removes conversations from the trash for good."""
        return self._client.stream("History/EmptyTrash", request)

    def restore_to_time(self, **request: Unpack[RestoreToTimeRequest]) -> Stream[RestoreToTimeResponse]:
        """Puts conversations back as they were at a moment. Those begun since go to the trash."""
        return self._client.stream("History/RestoreToTime", request)

    def erase_secret(self, **request: Unpack[EraseSecretRequest]) -> Stream[EraseSecretResponse]:
        """Masks a secret wherever the daemon keeps it, and then searches for it again."""
        return self._client.stream("History/EraseSecret", request)


class LeasesService:
    def __init__(self, client: Client) -> None:
        self._client = client

    def list_leases(self, **request: Unpack[ListLeasesRequest]) -> ListLeasesResponse:
        """Lists the leases that have not ended, oldest first."""
        return cast("ListLeasesResponse", self._client.call("Leases/ListLeases", request, idempotent=True))

    def acquire_lease(self, **request: Unpack[AcquireLeaseRequest]) -> AcquireLeaseResponse:
        """Takes a session lease. Refused with reason `SESSION_NOT_OWNED` when the session is held or has been
        continued, and with `MAX_CONCURRENT_SESSIONS` at the limit in Hermes's `config.yaml`."""
        request.setdefault("request_id", new_request_id())
        return cast("AcquireLeaseResponse", self._client.call("Leases/AcquireLease", request))

    def release_lease(self, **request: Unpack[ReleaseLeaseRequest]) -> ReleaseLeaseResponse:
        """Ends one lease, or every lease on a session. Releasing a lease that has ended is not an error."""
        return cast("ReleaseLeaseResponse", self._client.call("Leases/ReleaseLease", request))

    def replace_leases(self, **request: Unpack[ReplaceLeasesRequest]) -> ReplaceLeasesResponse:
        """Stores the whole lease file for Hermes, which makes its own decisions. The caller holds the `flock` on
        `runtime/active_sessions.lock` from its read of the file until this returns."""
        return cast("ReplaceLeasesResponse", self._client.call("Leases/ReplaceLeases", request))


class MaintenanceService:
    def __init__(self, client: Client) -> None:
        self._client = client

    def get_database_usage(self, **request: Unpack[GetDatabaseUsageRequest]) -> GetDatabaseUsageResponse:
        """Says where the bytes of a database are. Reads every page, and blocks no write."""
        return cast(
            "GetDatabaseUsageResponse", self._client.call("Maintenance/GetDatabaseUsage", request, idempotent=True)
        )

    def checkpoint_database(self, **request: Unpack[CheckpointDatabaseRequest]) -> CheckpointDatabaseResponse:
        """Copies the write-ahead log into the database and empties it."""
        return cast("CheckpointDatabaseResponse", self._client.call("Maintenance/CheckpointDatabase", request))

    def vacuum_database(self, **request: Unpack[VacuumDatabaseRequest]) -> Stream[VacuumDatabaseResponse]:
        """Rewrites a database without its free pages. Writes wait until it ends; none fails."""
        return self._client.stream("Maintenance/VacuumDatabase", request)

    def set_journal_mode(self, **request: Unpack[SetJournalModeRequest]) -> SetJournalModeResponse:
        """Reports the journal mode, or changes it. A change is refused while an outside process has the database
        open."""
        return cast("SetJournalModeResponse", self._client.call("Maintenance/SetJournalMode", request))

    def optimize_index(self, **request: Unpack[OptimizeIndexRequest]) -> Stream[OptimizeIndexResponse]:
        """Merges the search indexes, or rebuilds them from the messages, in short slices between writes."""
        return self._client.stream("Maintenance/OptimizeIndex", request)

    def optimize_storage(self, **request: Unpack[OptimizeStorageRequest]) -> Stream[OptimizeStorageResponse]:
        """Moves the search indexes to Hermes's compact layout, if the installed Hermes understands it."""
        return self._client.stream("Maintenance/OptimizeStorage", request)

    def shrink_database(self, **request: Unpack[ShrinkDatabaseRequest]) -> Stream[ShrinkDatabaseResponse]:
        """Makes `state.db` as small as the installed Hermes allows. Writes wait only for the last step, a
        vacuum."""
        return self._client.stream("Maintenance/ShrinkDatabase", request)

    def catch_up_index(self, **request: Unpack[CatchUpIndexRequest]) -> CatchUpIndexResponse:
        """Returns once the search indexes have every acknowledged message. It is for a client that reads the file
        by itself, since a new message is indexed up to 100 ms after its commit."""
        return cast("CatchUpIndexResponse", self._client.call("Maintenance/CatchUpIndex", request))

    def get_metrics(self, **request: Unpack[GetMetricsRequest]) -> GetMetricsResponse:
        """Returns the metrics of the whole daemon."""
        return cast("GetMetricsResponse", self._client.call("Maintenance/GetMetrics", request, idempotent=True))


class ProfilesService:
    def __init__(self, client: Client) -> None:
        self._client = client

    def list_profiles(self, **request: Unpack[ListProfilesRequest]) -> ListProfilesResponse:
        """Lists the profiles, the default one first."""
        return cast("ListProfilesResponse", self._client.call("Profiles/ListProfiles", request, idempotent=True))

    def release_profile(self, **request: Unpack[ReleaseProfileRequest]) -> Stream[ReleaseProfileResponse]:
        """Closes a profile's databases and leaves its folder alone until this call is dropped, so that the caller
        can move or delete the folder. The one reply comes once everything is closed."""
        return self._client.stream("Profiles/ReleaseProfile", request)

    def release_board(self, **request: Unpack[ReleaseBoardRequest]) -> Stream[ReleaseBoardResponse]:
        """The same for one kanban board."""
        return self._client.stream("Profiles/ReleaseBoard", request)

    def list_kept_databases(self, **request: Unpack[ListKeptDatabasesRequest]) -> ListKeptDatabasesResponse:
        """Searches a profile's home for the SQLite files that the daemon does not own."""
        return cast(
            "ListKeptDatabasesResponse", self._client.call("Profiles/ListKeptDatabases", request, idempotent=True)
        )


class SessionsService:
    def __init__(self, client: Client) -> None:
        self._client = client

    def list_sessions(self, **request: Unpack[ListSessionsRequest]) -> ListSessionsResponse:
        """Lists conversations, newest first, each as one row under the id of its tip."""
        return cast("ListSessionsResponse", self._client.call("Sessions/ListSessions", request, idempotent=True))

    def get_session(self, **request: Unpack[GetSessionRequest]) -> GetSessionResponse:
        """Finds one session by id, unique id prefix or title, and gives its lineage."""
        return cast("GetSessionResponse", self._client.call("Sessions/GetSession", request, idempotent=True))

    def list_messages(self, **request: Unpack[ListMessagesRequest]) -> ListMessagesResponse:
        """Reads one page of a transcript, from either end."""
        return cast("ListMessagesResponse", self._client.call("Sessions/ListMessages", request, idempotent=True))

    def create_session(self, **request: Unpack[CreateSessionRequest]) -> CreateSessionResponse:
        """Starts an empty, open session."""
        request.setdefault("request_id", new_request_id())
        return cast("CreateSessionResponse", self._client.call("Sessions/CreateSession", request))

    def append_messages(self, **request: Unpack[AppendMessagesRequest]) -> AppendMessagesResponse:
        """Adds messages to a session: all of them or none."""
        request.setdefault("request_id", new_request_id())
        return cast("AppendMessagesResponse", self._client.call("Sessions/AppendMessages", request))

    def end_session(self, **request: Unpack[EndSessionRequest]) -> EndSessionResponse:
        """Marks a session as ended. The first end wins."""
        request.setdefault("request_id", new_request_id())
        return cast("EndSessionResponse", self._client.call("Sessions/EndSession", request))

    def rename_session(self, **request: Unpack[RenameSessionRequest]) -> RenameSessionResponse:
        """Sets or clears a session's title."""
        request.setdefault("request_id", new_request_id())
        return cast("RenameSessionResponse", self._client.call("Sessions/RenameSession", request))

    def archive_sessions(self, **request: Unpack[ArchiveSessionsRequest]) -> ArchiveSessionsResponse:
        """Hides conversations from lists, or brings them back."""
        request.setdefault("request_id", new_request_id())
        return cast("ArchiveSessionsResponse", self._client.call("Sessions/ArchiveSessions", request))

    def pin_sessions(self, **request: Unpack[PinSessionsRequest]) -> PinSessionsResponse:
        """Pins or unpins conversations. Pruning spares pinned ones."""
        request.setdefault("request_id", new_request_id())
        return cast("PinSessionsResponse", self._client.call("Sessions/PinSessions", request))

    def match_sessions(self, **request: Unpack[MatchSessionsRequest]) -> Stream[MatchSessionsResponse]:
        """Finds the conversations that a filter selects, and changes nothing."""
        return self._client.stream("Sessions/MatchSessions", request)

    def delete_sessions(self, **request: Unpack[DeleteSessionsRequest]) -> Stream[DeleteSessionsResponse]:
        """Deletes whole conversations, with the subagent sessions that they started."""
        request.setdefault("request_id", new_request_id())
        return self._client.stream("Sessions/DeleteSessions", request)

    def prune_sessions(self, **request: Unpack[PruneSessionsRequest]) -> Stream[PruneSessionsResponse]:
        """Deletes the ended conversations that a filter selects."""
        return self._client.stream("Sessions/PruneSessions", request)

    def export_sessions(self, **request: Unpack[ExportSessionsRequest]) -> Stream[ExportSessionsResponse]:
        """Streams sessions with their messages. Each session is read from one snapshot."""
        return self._client.stream("Sessions/ExportSessions", request)

    def search_messages(self, **request: Unpack[SearchMessagesRequest]) -> SearchMessagesResponse:
        """Finds messages and conversations by their words."""
        return cast("SearchMessagesResponse", self._client.call("Sessions/SearchMessages", request, idempotent=True))

    def get_stats(self, **request: Unpack[GetStatsRequest]) -> GetStatsResponse:
        """Counts the store's sessions and messages."""
        return cast("GetStatsResponse", self._client.call("Sessions/GetStats", request, idempotent=True))

    def get_insights(self, **request: Unpack[GetInsightsRequest]) -> GetInsightsResponse:
        """Sums up usage over a period."""
        return cast("GetInsightsResponse", self._client.call("Sessions/GetInsights", request, idempotent=True))


class SqlService:
    def __init__(self, client: Client) -> None:
        self._client = client

    def report_missing_hooks(self, **request: Unpack[ReportMissingHooksRequest]) -> ReportMissingHooksResponse:
        """Raises a finding for each part of Hermes that the bridge meant to hook and did not find."""
        return cast("ReportMissingHooksResponse", self._client.call("Sql/ReportMissingHooks", request))

    def report_damage(self, **request: Unpack[ReportDamageRequest]) -> ReportDamageResponse:
        """For a client that met corruption when it read `state.db` by itself. Returns at once; the daemon checks
        the file, and acts only on what it finds."""
        return cast("ReportDamageResponse", self._client.call("Sql/ReportDamage", request))


class StatusService:
    def __init__(self, client: Client) -> None:
        self._client = client

    def get_gateway(self, **request: Unpack[GetGatewayRequest]) -> GetGatewayResponse:
        """Answers from memory, with every update published so far."""
        return cast("GetGatewayResponse", self._client.call("Status/GetGateway", request, idempotent=True))

    def publish_gateway(self, **request: Unpack[PublishGatewayRequest]) -> PublishGatewayResponse:
        """Updates the record in memory and returns without waiting for the disk. The file follows once updates
        pause for half a second, and within five seconds while they do not."""
        return cast("PublishGatewayResponse", self._client.call("Status/PublishGateway", request))

    def flush_gateway(self, **request: Unpack[FlushGatewayRequest]) -> FlushGatewayResponse:
        """Writes the file now, and waits for it up to a bound."""
        return cast("FlushGatewayResponse", self._client.call("Status/FlushGateway", request))

    def list_clients(self, **request: Unpack[ListClientsRequest]) -> ListClientsResponse:
        """Lists the processes that are connected to the daemon, the caller included."""
        return cast("ListClientsResponse", self._client.call("Status/ListClients", request, idempotent=True))


class SyncService:
    def __init__(self, client: Client) -> None:
        self._client = client

    def init_sync(self, **request: Unpack[InitSyncRequest]) -> InitSyncResponse:
        """Makes the server's tables and starts to sync. A profile that has synced before keeps its key."""
        return cast("InitSyncResponse", self._client.call("Sync/InitSync", request))

    def join_sync(self, **request: Unpack[JoinSyncRequest]) -> JoinSyncResponse:
        """Starts to sync with the machines that have this key. Joining again changes the URL or the password."""
        return cast("JoinSyncResponse", self._client.call("Sync/JoinSync", request))

    def sync_now(self, **request: Unpack[SyncNowRequest]) -> Stream[SyncNowResponse]:
        """Ends once this machine has sent all that it had, and fetched all that the server had. Dropping it stops
        nothing."""
        return self._client.stream("Sync/SyncNow", request)

    def get_sync_status(self, **request: Unpack[GetSyncStatusRequest]) -> GetSyncStatusResponse:
        """Answers also if the server cannot be reached."""
        return cast("GetSyncStatusResponse", self._client.call("Sync/GetSyncStatus", request, idempotent=True))

    def get_sync_key(self, **request: Unpack[GetSyncKeyRequest]) -> GetSyncKeyResponse:
        """Gives the key that another machine needs to join."""
        return cast("GetSyncKeyResponse", self._client.call("Sync/GetSyncKey", request, idempotent=True))

    def leave_sync(self, **request: Unpack[LeaveSyncRequest]) -> LeaveSyncResponse:
        """Stops syncing and forgets the key. The conversations stay, here and on the server."""
        return cast("LeaveSyncResponse", self._client.call("Sync/LeaveSync", request))

    def forget_machine(self, **request: Unpack[ForgetMachineRequest]) -> ForgetMachineResponse:
        """Removes a lost machine, so that no erasure waits for it and its jobs are free."""
        return cast("ForgetMachineResponse", self._client.call("Sync/ForgetMachine", request))


class WatchService:
    def __init__(self, client: Client) -> None:
        self._client = client

    def watch_changes(self, **request: Unpack[WatchChangesRequest]) -> Stream[WatchChangesResponse]:
        """Streams changes once they are on stable storage, in order. The first reply comes at once and has the
        position to resume from. A slow watcher never delays a writer: it is told to resync."""
        return self._client.stream("Watch/WatchChanges", request)


class Api:
    """The services of the daemon for `home`, by default `$HERMES_HOME` or `~/.hermes`."""

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        client = Client(home)
        self.backups = BackupsService(client)
        self.cron = CronService(client)
        self.daemon = DaemonService(client)
        self.doctor = DoctorService(client)
        self.history = HistoryService(client)
        self.leases = LeasesService(client)
        self.maintenance = MaintenanceService(client)
        self.profiles = ProfilesService(client)
        self.sessions = SessionsService(client)
        self.sql = SqlService(client)
        self.status = StatusService(client)
        self.sync = SyncService(client)
        self.watch = WatchService(client)
