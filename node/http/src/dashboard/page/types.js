// The fields that the page reads of the node's answers, as `node/api` defines them. Only the
// type checker loads this file.

/**
 * @typedef {object} Computer
 * @property {string} name
 * @property {string} peer_id
 * @property {"self" | "own" | "community"} relation
 * @property {boolean} online
 * @property {"direct" | "relayed" | null} link
 * @property {number | null} round_trip_ms
 * @property {number} cpus
 * @property {number} free_cpus
 * @property {number} memory_bytes
 * @property {number} free_memory_bytes
 * @property {number} disk_bytes
 * @property {number} free_disk_bytes
 * @property {number} gpus
 * @property {number} free_gpus
 * @property {string | null} platform
 * @property {string[]} sandboxes
 * @property {string | null} problem
 */

/**
 * @typedef {object} Workspace
 * @property {string} workspace_id
 * @property {string} name
 * @property {"running" | "stopped"} status
 * @property {string} image
 * @property {string} ran_on
 * @property {string | null} project
 * @property {number} commands
 * @property {number} disk_bytes
 * @property {number} unused_sec
 */

/**
 * @typedef {object} Status
 * @property {string} name
 * @property {string} version
 * @property {string} peer_id
 * @property {string[]} addresses
 * @property {number} queued_jobs
 * @property {number} active_jobs
 * @property {Computer[]} computers
 * @property {Workspace[]} workspaces
 * @property {string[]} problems
 */

/**
 * @typedef {object} Lending
 * @property {boolean} enabled
 * @property {string | null} paused
 * @property {string[]} communities
 * @property {number} cpus
 * @property {number} memory_bytes
 * @property {number} jobs
 * @property {number} lent_cpus
 * @property {number} gpus
 * @property {string | null} hours
 */

/**
 * @typedef {object} JobHere
 * @property {string} job_id
 * @property {JobStatus} status
 * @property {{ name: string }} submitter
 * @property {string} started_at
 * @property {number} cpus
 * @property {number} memory_bytes
 * @property {number} gpus
 * @property {string} image
 * @property {{ so_far: number } | null} earnings
 */

/** @typedef {"queued" | "preparing" | "running" | "collecting" | "succeeded" | "failed" | "cancelled"} JobStatus */
/** @typedef {JobStatus | "refused" | "not_started"} State */
/** @typedef {Record<State | "items" | "charged", number>} Totals */
/** @typedef {{ name: string, message: string }} Waiting */
/** @typedef {{ code: string, message: string, hint?: string }} Failure */
/** @typedef {{ holder: string, origin: string, state: string, problem: string | null }} Via */
/** @typedef {{ path: string, size: number }} Output */
/** @typedef {{ activity: string, computer: string | null, done_bytes: number, total_bytes: number }} Progress */

/**
 * @typedef {object} Job
 * @property {string} job_id
 * @property {string | null} tag
 * @property {JobStatus} status
 * @property {string} image
 * @property {string[]} command
 * @property {string} created_at
 * @property {string | null} retry_of
 * @property {string | null} batch_id
 * @property {Totals} [totals] In a list, if it stands for a batch.
 * @property {Via} [via] If it was handed to another computer.
 * @property {Waiting[]} waiting
 * @property {Progress | null} progress
 * @property {number | null} exit_code
 * @property {Failure | null} error
 * @property {string} stdout
 * @property {number} [stdout_gap]
 * @property {string} stderr
 * @property {boolean} truncated
 * @property {string | null} output_path
 * @property {number} output_count
 * @property {number} output_bytes
 * @property {{ path: string, reason: string }[]} skipped
 * @property {{ name: string, relation: Computer["relation"] } | null} ran_on
 * @property {string | null} sandbox
 * @property {string[]} unenforced
 * @property {string[]} notes
 * @property {number} attempts
 * @property {number} charged
 * @property {boolean} cached
 * @property {boolean} verified
 * @property {number} bytes_sent
 * @property {Record<`${"queued" | "preparing" | "running" | "collecting"}_ms`, number>} timings
 * @property {{ cpu_ms: number, peak_memory_bytes: number } | null} usage
 */

/**
 * @typedef {object} Item
 * @property {number} position
 * @property {string} label
 * @property {State} state
 * @property {string | null} execution_id
 * @property {Job["ran_on"]} ran_on
 * @property {string[]} [notes]
 * @property {unknown[]} rows
 * @property {boolean} rows_truncated
 * @property {Failure | null} error
 * @property {string} [results_page]
 */

/**
 * @typedef {object} Batch
 * @property {string} job_id
 * @property {JobStatus} status
 * @property {string[]} work
 * @property {string | null} tag
 * @property {string} created_at
 * @property {Totals} totals
 * @property {Via} [via] If it was handed to another computer.
 * @property {Waiting[]} waiting
 * @property {string | null} output_path
 * @property {string | null} csv_url
 * @property {Item[]} items
 * @property {number | null} next_offset
 */

/** @typedef {{ name: string, balance: number, line: number, held: number, available: number }} Account */
/** @typedef {{ tag: string | null, charged: number, receipts: number }} TagCost */
/** @typedef {{ communities: Account[], tags: TagCost[] }} Credits */
/** @typedef {{ start: string, earned: number, paid: number }} Period */

/**
 * @typedef {object} Receipt
 * @property {string} receipt_id
 * @property {string} community
 * @property {number} charged
 * @property {number} seconds
 * @property {string | null} issued_at
 * @property {boolean} paid
 * @property {string} with
 * @property {string | null} job_id
 * @property {string | null} tag
 */

/** What a view is given. @typedef {{ id: string, query: URLSearchParams, status: Status }} Place */

export {};
