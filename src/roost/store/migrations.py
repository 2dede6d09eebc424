"""The schema, as numbered steps. A released step is never edited; `PRAGMA user_version` counts those applied."""

MIGRATIONS = (
    """
    CREATE TABLE events (
        seq INTEGER PRIMARY KEY AUTOINCREMENT,
        time REAL NOT NULL,
        agent_id TEXT NOT NULL,
        message_id TEXT,
        chat TEXT,
        type TEXT NOT NULL,
        data TEXT NOT NULL
    );
    CREATE INDEX events_of_agent ON events (agent_id);
    CREATE INDEX events_of_chat ON events (agent_id, chat);

    CREATE TABLE agents (
        id TEXT PRIMARY KEY,
        name TEXT NOT NULL COLLATE NOCASE,
        setup TEXT NOT NULL,
        stopped INTEGER NOT NULL DEFAULT 0,
        last_ended TEXT,
        outcome TEXT,
        input_tokens INTEGER DEFAULT 0,
        output_tokens INTEGER DEFAULT 0,
        cost_usd REAL DEFAULT 0,
        created_at REAL NOT NULL,
        active_at REAL NOT NULL,
        removed_at REAL,
        session TEXT,
        exited TEXT,
        noted_incarnation TEXT,
        noted_number INTEGER
    );
    CREATE UNIQUE INDEX agent_names ON agents (name) WHERE removed_at IS NULL;

    CREATE TABLE messages (
        seq INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        agent_id TEXT NOT NULL,
        chat TEXT NOT NULL,
        key TEXT,
        fleet_key TEXT,
        status TEXT NOT NULL DEFAULT 'queued',
        claimed INTEGER NOT NULL DEFAULT 0,
        suspicion INTEGER NOT NULL DEFAULT 0,
        blocked TEXT,
        blocked_on TEXT,
        blocked_until REAL,
        request_id TEXT,
        seconds_used REAL NOT NULL DEFAULT 0,
        clock_since REAL,
        steps INTEGER NOT NULL DEFAULT 0,
        input_tokens INTEGER DEFAULT 0,
        output_tokens INTEGER DEFAULT 0,
        cost_usd REAL DEFAULT 0,
        unread INTEGER NOT NULL DEFAULT 0,
        created_at REAL NOT NULL,
        ended_at REAL,
        ended_seq INTEGER,
        setup TEXT
    );
    CREATE INDEX messages_of_agent ON messages (agent_id);
    CREATE INDEX open_messages ON messages (agent_id, chat) WHERE ended_at IS NULL;
    CREATE INDEX unread_messages ON messages (agent_id) WHERE unread;
    CREATE UNIQUE INDEX message_keys ON messages (agent_id, key) WHERE key IS NOT NULL;
    CREATE UNIQUE INDEX fleet_keys ON messages (fleet_key) WHERE fleet_key IS NOT NULL;

    CREATE TABLE requests (
        id TEXT PRIMARY KEY,
        agent_id TEXT NOT NULL,
        message_id TEXT,
        kind TEXT NOT NULL,
        text TEXT NOT NULL,
        tool TEXT,
        pattern TEXT,
        status TEXT NOT NULL DEFAULT 'open',
        answer TEXT,
        created_at REAL NOT NULL
    );
    CREATE INDEX open_requests ON requests (created_at) WHERE status = 'open';
    """,
    """
    CREATE INDEX chat_landmarks ON events (agent_id, chat, type)
        WHERE type IN ('chat.compacted', 'memory.consolidated');

    ALTER TABLE agents ADD parent_id TEXT;
    ALTER TABLE agents ADD warnings TEXT;
    ALTER TABLE agents ADD is_set_up INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE agents ADD restarts INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE agents ADD family_usd REAL NOT NULL DEFAULT 0;
    UPDATE agents SET family_usd = (SELECT total(cost_usd) FROM messages WHERE agent_id = agents.id);
    CREATE INDEX children ON agents (parent_id) WHERE parent_id IS NOT NULL;

    ALTER TABLE messages ADD place INTEGER NOT NULL DEFAULT 2;
    ALTER TABLE messages ADD parent_id TEXT;
    ALTER TABLE messages ADD host_id TEXT;
    ALTER TABLE messages ADD schedule_id TEXT;
    ALTER TABLE messages ADD has_news INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE messages ADD is_command INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE messages ADD warnings TEXT;
    ALTER TABLE messages ADD is_task INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE messages ADD must_take_in INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE messages ADD work_commit TEXT;
    ALTER TABLE messages ADD children_usd REAL NOT NULL DEFAULT 0;
    ALTER TABLE messages ADD check_status TEXT;
    ALTER TABLE messages ADD failed_checks INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE messages ADD restarts INTEGER NOT NULL DEFAULT 0;
    UPDATE messages SET clock_since = NULL WHERE ended_at IS NOT NULL;
    UPDATE messages SET place = 0 WHERE status = 'running';
    DROP INDEX open_messages;
    CREATE INDEX open_messages ON messages (agent_id, chat, place) WHERE ended_at IS NULL;
    CREATE INDEX open_tasks ON messages (parent_id) WHERE parent_id IS NOT NULL AND ended_at IS NULL;

    CREATE TABLE dependencies (
        after_id TEXT NOT NULL,
        message_id TEXT NOT NULL,
        PRIMARY KEY (after_id, message_id)
    ) WITHOUT ROWID;
    CREATE INDEX dependencies_of_message ON dependencies (message_id);

    -- It outlives its agents, so that erasing them frees no budget. `counted_usd` is what the caps count.
    CREATE TABLE ledger (
        day TEXT NOT NULL,
        agent_id TEXT NOT NULL,
        grp TEXT NOT NULL,
        agent TEXT NOT NULL,
        input_tokens INTEGER,
        output_tokens INTEGER,
        cost_usd REAL,
        known_usd REAL NOT NULL,
        counted_usd REAL NOT NULL,
        PRIMARY KEY (day, agent_id, grp)
    ) WITHOUT ROWID;
    CREATE INDEX ledger_of_group ON ledger (grp);
    INSERT INTO ledger
        SELECT date(active_at, 'unixepoch', 'localtime'), id, coalesce(json_extract(setup, '$.spec.group'), ''), name,
            input_tokens, output_tokens, cost_usd, family_usd, family_usd
        FROM agents WHERE input_tokens IS NOT 0;

    CREATE TABLE schedules (
        id TEXT PRIMARY KEY,
        agent_id TEXT NOT NULL,
        chat TEXT NOT NULL,
        text TEXT NOT NULL,
        timing TEXT NOT NULL,
        next_run REAL,
        paused TEXT,
        last_message TEXT,
        failures INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX schedules_of_agent ON schedules (agent_id);
    CREATE INDEX next_runs ON schedules (next_run);
    """,
    """
    CREATE TABLE tokens (
        digest TEXT NOT NULL UNIQUE,
        name TEXT NOT NULL UNIQUE COLLATE NOCASE,
        scope TEXT NOT NULL,
        created_at REAL NOT NULL
    );
    """,
    """
    CREATE TABLE outbox (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        outlet TEXT NOT NULL,
        lane TEXT NOT NULL,
        thread TEXT NOT NULL,
        cause TEXT NOT NULL,
        agent_id TEXT,
        request_id TEXT,
        edits INTEGER,
        created_at REAL NOT NULL,
        state TEXT NOT NULL DEFAULT 'waiting',
        attempts INTEGER NOT NULL DEFAULT 0,
        tried_at REAL,
        not_before REAL NOT NULL DEFAULT 0,
        error TEXT,
        reference TEXT,
        body TEXT NOT NULL
    );
    CREATE INDEX causes ON outbox (outlet, cause);
    CREATE INDEX waiting_posts ON outbox (lane) WHERE state = 'waiting';
    CREATE INDEX posts_of_request ON outbox (request_id) WHERE request_id IS NOT NULL;

    CREATE TABLE chat_senders (
        chat TEXT NOT NULL,
        sender TEXT NOT NULL,
        PRIMARY KEY (chat, sender)
    ) WITHOUT ROWID;

    CREATE TABLE schedule_threads (
        schedule_id TEXT PRIMARY KEY,
        agent_id TEXT NOT NULL,
        thread TEXT NOT NULL
    ) WITHOUT ROWID;
    """,
    """
    CREATE TABLE blueprints (
        digest TEXT PRIMARY KEY,
        id TEXT NOT NULL,
        description TEXT,
        parts TEXT NOT NULL,
        packages TEXT NOT NULL,
        added INTEGER NOT NULL,
        removed INTEGER NOT NULL,
        kept INTEGER NOT NULL,
        private INTEGER NOT NULL
    );
    ALTER TABLE agents ADD blueprints TEXT;  -- the digests of its own and of the components
    CREATE INDEX agents_of_blueprint ON agents (blueprints, removed_at, name) WHERE blueprints IS NOT NULL;

    ALTER TABLE agents ADD COLUMN read_at REAL;

    -- Of a Python agent, from when a person starts it until its program has started or failed to.
    ALTER TABLE agents ADD start_is_due INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX due_starts ON agents (id) WHERE start_is_due;
    """,
    """
    -- From when it can no longer be restored until all of it is gone.
    ALTER TABLE agents ADD erasing INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX erasures ON agents (id) WHERE erasing;

    -- Those that are not removed have the same key, so they are in the order of their creation.
    CREATE INDEX removals ON agents (removed_at);
    CREATE INDEX members ON agents (json_extract(setup, '$.spec.group'), removed_at);
    CREATE INDEX directories ON agents (json_extract(setup, '$.spec.dir'), id) WHERE removed_at IS NULL;
    CREATE INDEX data_directories ON agents (id) WHERE json_extract(setup, '$.spec.data_dir') IS NOT NULL;
    CREATE INDEX removed_from_pods ON agents (removed_at)
        WHERE removed_at IS NOT NULL AND json_extract(setup, '$.spec.runtime') = 'kubernetes';
    CREATE INDEX restartable ON agents (id) WHERE exited IS NOT NULL AND removed_at IS NULL AND NOT stopped
        AND (json_extract(setup, '$.spec.restart_policy') != 'never' OR json_extract(setup, '$.spec.kind') = 'python');

    CREATE INDEX taking_in ON messages (id) WHERE must_take_in AND ended_at IS NULL;
    CREATE INDEX bad_ends ON messages (status) WHERE ended_at IS NOT NULL AND status != 'ok';
    CREATE INDEX requests_of_agent ON requests (agent_id, status);
    CREATE INDEX ledger_of_agent ON ledger (agent_id);

    -- The ledger's `counted_usd` for each day and each group, which every capped model call asks for.
    CREATE TABLE spending (
        scope TEXT NOT NULL,
        name TEXT NOT NULL,
        usd REAL NOT NULL,
        PRIMARY KEY (scope, name)
    ) WITHOUT ROWID;
    INSERT INTO spending SELECT 'day', day, total(counted_usd) FROM ledger GROUP BY day;
    INSERT INTO spending SELECT 'group', grp, total(counted_usd) FROM ledger GROUP BY grp;
    """,
    """
    -- What is known of its cost, which stays when `cost_usd` becomes NULL.
    ALTER TABLE agents ADD known_usd REAL NOT NULL DEFAULT 0;
    UPDATE agents SET known_usd = coalesce(cost_usd, (SELECT total(known_usd) FROM ledger WHERE agent_id = agents.id));
    """,
    """
    ALTER TABLE messages ADD known_usd REAL NOT NULL DEFAULT 0;
    UPDATE messages SET known_usd = cost_usd WHERE cost_usd;
    """,
    """
    -- While a message waits for a model's service. All but `cause` last until that service has answered it.
    ALTER TABLE messages ADD cause TEXT;
    ALTER TABLE messages ADD service TEXT;
    ALTER TABLE messages ADD tries INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE messages ADD broken_tries INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE messages ADD waiting_since REAL;
    ALTER TABLE messages ADD waited_for TEXT;  -- the reason that it has been blocked for since then

    -- `failure` is set from a bad end until a person acts on it.
    ALTER TABLE messages ADD failure INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE messages ADD retry_id TEXT;
    ALTER TABLE messages ADD is_retry INTEGER NOT NULL DEFAULT 0;
    UPDATE messages SET failure = 1 WHERE id IN (SELECT last_ended FROM agents WHERE outcome != 'ok')
        AND (status IN ('failed', 'limit', 'interrupted')
            OR (SELECT json_extract(data, '$.error') FROM events WHERE seq = ended_seq) LIKE 'it was to come after %')
        AND NOT EXISTS (
            SELECT 1 FROM messages later WHERE later.agent_id = messages.agent_id AND later.seq > messages.ended_seq
                AND NOT later.is_command AND later.schedule_id IS NULL
        );
    CREATE INDEX failures ON messages (agent_id) WHERE failure;

    ALTER TABLE messages ADD has_replies INTEGER NOT NULL DEFAULT 0;
    UPDATE messages SET has_replies = 1 WHERE ended_at IS NULL AND (must_take_in OR has_news);

    ALTER TABLE messages ADD grp TEXT;  -- that it has spent in; a line end, which no name has, if in several
    ALTER TABLE messages ADD estimated_usd REAL NOT NULL DEFAULT 0;
    ALTER TABLE agents ADD estimated_usd REAL NOT NULL DEFAULT 0;
    ALTER TABLE ledger ADD estimated_usd REAL NOT NULL DEFAULT 0;

    -- The ledger's money call by call, for any stretch of time. Of erased agents, only the day is known.
    CREATE TABLE charges (
        time REAL NOT NULL,
        agent_id TEXT NOT NULL,
        grp TEXT NOT NULL,
        usd REAL,
        estimated INTEGER NOT NULL
    );
    INSERT INTO charges
        SELECT time, e.agent_id, max(grp), json_extract(data, '$.cost_usd'), 0
        FROM events e JOIN ledger l ON l.agent_id = e.agent_id AND day = date(time, 'unixepoch', 'localtime')
        WHERE type IN ('model.replied', 'usage.reported', 'memory.consolidated', 'memory.failed')
            AND json_extract(data, '$.cost_usd') IS NOT 0
            AND time >= (SELECT created_at FROM agents WHERE id = e.agent_id)
        GROUP BY seq;
    INSERT INTO charges
        SELECT CAST(strftime('%s', day, 'utc') AS REAL), agent_id, grp, known_usd, 0
        FROM ledger WHERE known_usd AND agent_id NOT IN (SELECT id FROM agents);
    CREATE INDEX charges_by_time ON charges (time);

    -- Model calls that cost money and are under way, each with what it counts for after a crash.
    CREATE TABLE open_calls (
        id TEXT PRIMARY KEY,
        agent_id TEXT NOT NULL,
        chat TEXT NOT NULL,
        message_id TEXT,
        at_most TEXT NOT NULL
    ) WITHOUT ROWID;

    ALTER TABLE messages DROP clock_since;

    -- What has to follow a commit: saving an agent's files, or merging them. `seq` is of the event that caused it.
    CREATE TABLE due (seq INTEGER PRIMARY KEY, agent_id TEXT NOT NULL, kind TEXT NOT NULL, message_id TEXT);
    CREATE INDEX due_by_agent ON due (agent_id);

    ALTER TABLE agents ADD work TEXT;  -- its last work.judged, unless a save has failed since
    ALTER TABLE agents ADD weakened TEXT;
    ALTER TABLE messages ADD weakened TEXT;
    CREATE INDEX work_by_target ON agents (json_extract(setup, '$.tree.repo'), json_extract(setup, '$.tree.target'))
        WHERE work IS NOT NULL AND removed_at IS NULL;

    -- Worktrees from before are saved and judged. A private clone waits for its next message, since it takes a worker.
    INSERT INTO due SELECT -rowid, id, 'save', NULL FROM agents
        WHERE NOT json_extract(setup, '$.tree.private') AND NOT erasing
            AND id NOT IN (SELECT agent_id FROM messages WHERE status = 'running');
    UPDATE agents SET work = json_object('state', 'merged', 'commit', json_extract(setup, '$.tree.base'))
        WHERE id IN (SELECT agent_id FROM due) AND id IN (SELECT agent_id FROM events WHERE type = 'work.merged');

    -- The branches that agents are to be merged into, each as it was when they were last judged.
    CREATE TABLE targets (repo TEXT, branch TEXT, tip TEXT, PRIMARY KEY (repo, branch)) WITHOUT ROWID;

    -- Whose work each agent has in its worktree.
    CREATE TABLE earlier_work (
        agent_id TEXT NOT NULL,
        parent_id TEXT NOT NULL,
        parent TEXT NOT NULL,
        work_commit TEXT NOT NULL,
        pending TEXT,
        UNIQUE (agent_id, parent_id)
    );
    CREATE INDEX earlier_work_by_parent ON earlier_work (parent_id);
    INSERT OR REPLACE INTO earlier_work
        SELECT own.agent_id, theirs.agent_id, parent.name, theirs.work_commit, NULL
        FROM dependencies JOIN messages own ON own.id = message_id JOIN messages theirs ON theirs.id = after_id
            JOIN agents parent ON parent.id = theirs.agent_id JOIN agents dependant ON dependant.id = own.agent_id
        WHERE theirs.work_commit NOTNULL AND NOT own.must_take_in AND parent.id != dependant.id
            AND json_extract(parent.setup, '$.tree.repo') = json_extract(dependant.setup, '$.tree.repo')
        ORDER BY theirs.seq;

    -- Base URLs that have answered.
    CREATE TABLE servers (url TEXT PRIMARY KEY) WITHOUT ROWID;
    INSERT OR IGNORE INTO servers
        SELECT json_extract(setup, '$.endpoint.base_url') FROM agents WHERE input_tokens IS NOT 0;

    -- Where the earlier blueprints came from is not known, and they keep the rights that they had.
    ALTER TABLE blueprints ADD own INTEGER NOT NULL DEFAULT 1;
    ALTER TABLE blueprints ADD consent TEXT;
    """,
    """
    ALTER TABLE messages ADD notional_usd REAL NOT NULL DEFAULT 0;
    ALTER TABLE agents ADD notional_usd REAL NOT NULL DEFAULT 0;
    ALTER TABLE ledger ADD notional_usd REAL NOT NULL DEFAULT 0;
    ALTER TABLE charges ADD notional INTEGER NOT NULL DEFAULT 0;
    """,
    """
    ALTER TABLE charges ADD message_id TEXT;
    ALTER TABLE charges ADD input_tokens INTEGER;
    ALTER TABLE charges ADD output_tokens INTEGER;
    CREATE INDEX ports ON agents (json_extract(setup, '$.tree.port')) WHERE json_extract(setup, '$.tree.port') NOTNULL;

    -- Each roost.toml as a person last trusted it.
    CREATE TABLE trusted_files (path TEXT PRIMARY KEY, text TEXT NOT NULL);
    -- What a check gave on a base commit. The key is a digest of all that decides that.
    CREATE TABLE preflights (key TEXT NOT NULL UNIQUE, passed INTEGER NOT NULL, output TEXT NOT NULL);
    -- The runs of backlog files. What each has spent is in `spending`.
    CREATE TABLE runs (id TEXT NOT NULL UNIQUE, grp TEXT NOT NULL, budget_usd REAL, file TEXT NOT NULL);

    -- The lines that each agent's work changes, as of its last work.judged.
    CREATE TABLE footprints (agent_id TEXT PRIMARY KEY, data TEXT NOT NULL);
    -- `seq` is of the merge.queued event, and `ended_seq` of the merge.dequeued.
    CREATE TABLE merge_queue (seq INTEGER PRIMARY KEY, queue TEXT NOT NULL, agent_id TEXT NOT NULL, ended_seq INTEGER);
    CREATE INDEX merges_by_queue ON merge_queue (queue);
    CREATE INDEX merges_by_agent ON merge_queue (agent_id);

    ALTER TABLE agents ADD pull TEXT;  -- as of its last pull.changed
    CREATE INDEX open_pulls ON agents (removed_at) WHERE json_extract(pull, '$.state') IN ('opening', 'open');
    """,
    """
    -- An agent's messages are numbered as they start. Commands, and steering that joins a turn, have no number.
    ALTER TABLE messages ADD turn INTEGER;
    ALTER TABLE messages ADD started_seq INTEGER;
    UPDATE messages SET turn = numbered.turn, started_seq = numbered.seq FROM (
        SELECT seq, message_id, row_number() OVER (PARTITION BY agent_id ORDER BY seq) AS turn FROM events
        WHERE type = 'message.started' AND json_extract(data, '$.command') IS NULL
    ) AS numbered WHERE id = numbered.message_id;
    CREATE UNIQUE INDEX turns ON messages (agent_id, turn) WHERE turn NOTNULL;
    ALTER TABLE messages ADD models TEXT;  -- those that replied, one on each line

    -- The events that tell of the checkpoints around a turn, whether they were saved or not.
    ALTER TABLE messages ADD before_seq INTEGER;
    ALTER TABLE messages ADD after_seq INTEGER;
    ALTER TABLE messages ADD undone_failure INTEGER NOT NULL DEFAULT 0;  -- its `failure`, while it is undone
    -- The spans of each agent's last agent.rewound. `half` is files or conversation.
    CREATE TABLE undone (agent_id TEXT NOT NULL, half TEXT NOT NULL, chat TEXT NOT NULL, first INTEGER, last INTEGER);
    CREATE INDEX undone_by_chat ON undone (agent_id, half, chat);
    ALTER TABLE agents ADD note TEXT;  -- its last agent.note_left, until a message has taken it along
    -- What is kept of a race's winner once it is erased. `attempts` has the ids of the race's agents, as JSON.
    CREATE TABLE erased_winners (id TEXT PRIMARY KEY, name TEXT NOT NULL, work_commit TEXT, attempts TEXT NOT NULL);
    """,
    """
    -- The chats of earlier agents have always shared one memory.
    UPDATE agents SET setup = json_set(setup, '$.spec.memory', 'shared')
        WHERE json_extract(setup, '$.spec.kind') = 'builtin';
    UPDATE messages SET setup = json_set(setup, '$.spec.memory', 'shared')
        WHERE ended_at IS NULL AND json_extract(setup, '$.spec.kind') = 'builtin';
    ALTER TABLE agents ADD plan TEXT;  -- the steps of its last plan.set
    ALTER TABLE schedules ADD quiet INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE messages ADD has_audio INTEGER NOT NULL DEFAULT 0;
    """,
)
