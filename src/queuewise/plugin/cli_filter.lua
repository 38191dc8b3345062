-- Predictions at sbatch, srun and salloc, for users who set QUEUEWISE_PREDICT_TIME=1 or =apply.
-- This never changes the job, and always returns success.

local SOCKET = @SOCKET@
local DEADLINE_MS = @DEADLINE_MS@
local FORWARDED = {
    @OPTIONS@
}
local MOST_VALUE_BYTES, MOST_REPLY_BYTES, MOST_SCRIPT_BYTES = 1024, 8192, 65536

-- With apply there are two calls, which share one deadline. The second repeats the first one's request.
local parts, left_ms, second_request = 0, DEADLINE_MS, nil

local function say(line)
    io.stderr:write("queuewise: ", line, "\n")
end

local function give_up(cause)
    say("No prediction: " .. cause .. ". The job is submitted unchanged.")
end

local function encoded(value)
    return (value:sub(1, MOST_VALUE_BYTES):gsub("[^A-Za-z0-9]", function(byte)
        return string.format("%%%02X", byte:byte())
    end))
end

local function quoted(word)
    return "'" .. word:gsub("'", "'\\''") .. "'"
end

-- The path of sbatch's script, or the command of srun or salloc.
local function first_argument(options)
    local path = slurm.json_cli_options(options):match('"argv":%s*%[%s*"(.-)"[,%]]')
    return path and (path:gsub("\\/", "/"))
end

-- An option that is not set reads as junk.
local function given_options(options)
    -- Without the escapes, no value in Slurm's JSON holds a quote, so none can look like a key.
    local set, given = slurm.json_cli_options(options):gsub("\\.", ""), {}
    for _, name in ipairs(FORWARDED) do
        if set:find('"' .. name .. '":', 1, true) then
            given[name] = options[name]
        end
    end
    -- Slurm names a job that has no name only after this filter has run.
    if not given["job-name"] then
        local script = set:find('"wrap":', 1, true) and "wrap" or first_argument(options)
        given["job-name"] = script and script:match("[^/]*$") or (options["type"] == "sbatch" and "sbatch" or nil)
    end
    return given
end

-- Lua has no sockets. The last line has the HTTP status, the seconds taken and curl's exit status.
local function call(request)
    local pipe = assert(io.popen(string.format(
        "curl -q --silent --noproxy '*' --max-time %d.%03d --unix-socket %s -H 'Content-Type: text/plain' -H Expect: "
            .. "--data-binary %s --write-out 'status %%{http_code} %%{time_total}' http://localhost/api/v1/predict "
            .. '</dev/null 2>/dev/null; echo " exit $?"',
        math.floor(left_ms / 1000), left_ms % 1000, quoted(SOCKET), quoted(request)
    )))
    local output = pipe:read(MOST_REPLY_BYTES) or ""
    pipe:close()
    return output
end

local FAILURES = {
    ["7"] = "the daemon cannot be reached",
    ["28"] = "the daemon did not answer in time",
    ["127"] = "curl is not installed",
}

-- Print the daemon's answer and return its HTTP status. Without a whole answer, return nil and the cause.
local function ask(request)
    local output = call(request)
    local body, status, seconds, ms =
        output:match("^queuewise 1\n([ -~\n]*\n)end\nstatus (%d+) (%d+)[.,](%d%d%d)%d* exit 0\n$")
    if not body or body:gsub("say [^\n]*\n", "") ~= "" then
        return nil, FAILURES[output:match(" exit (%d+)\n$") or ""] or "the daemon's answer cannot be understood"
    end
    for line in body:gmatch("say ([^\n]*)\n") do
        say(line)
    end
    -- To curl, a deadline of 0 is none.
    left_ms = math.max(left_ms - tonumber(seconds) * 1000 - tonumber(ms), 1)
    return status
end

local function predict(options, applies)
    local request = ""
    for name, value in pairs(given_options(options)) do
        request = request .. name .. "=" .. encoded(value) .. "\n"
    end
    local status, failure = ask(request)
    if not status then
        give_up(failure)
    elseif applies and status == "200" and options["type"] == "sbatch" then
        second_request = request .. string.format("submitted-since=%d\n", os.time())
    elseif applies and status == "200" then
        say("The time limit stays, since apply leaves salloc and srun alone.")
    end
end

local function is_in_a_job(options)
    return os.getenv("SLURM_JOB_ID") or slurm.json_cli_options(options):gsub("\\.", ""):find('"jobid":', 1, true)
end

-- Slurm calls us for each part, and does not say that more follow.
local function is_heterogeneous(options)
    local arguments = io.open("/proc/self/cmdline")
    local found = arguments and arguments:read("*a"):find("\0:\0", 1, true)
    if arguments then
        arguments:close()
    end
    local name = options["type"] == "sbatch" and first_argument(options)
    -- A pipe or a terminal has been read to its end.
    local script = name and not name:match("^/dev/") and not name:match("^/proc/") and io.open(name)
    if script then
        local text = (script:read(MOST_SCRIPT_BYTES) or ""):lower()
        found = found or text:find("\n#sbatch%s+hetjob") or text:find("\n#sbatch%s+packjob")
        script:close()
    end
    return found
end

local function queuewise_pre_submit(options)
    parts = parts + 1
    local mode = os.getenv("QUEUEWISE_PREDICT_TIME") or ""
    -- An srun inside a job inherits the variable, and starts only a step.
    if mode == "" or mode == "0" or parts > 1 or (options["type"] == "srun" and is_in_a_job(options)) then
        return
    end
    if is_heterogeneous(options) then
        return give_up("the job is heterogeneous")
    end
    if mode ~= "1" and mode ~= "apply" then
        return give_up("QUEUEWISE_PREDICT_TIME takes 1 or apply")
    end
    predict(options, mode == "apply")
end

local function queuewise_post_submit(job_id)
    local request = second_request
    second_request = nil
    if not request then
        return
    end
    local status, failure = ask(request .. string.format("submitted-job=%d\n", job_id))
    if not status then
        say("The time limit may not be lowered, since " .. failure .. ". The job gets all its time either way.")
    end
end

function slurm_cli_pre_submit(options)
    if not pcall(queuewise_pre_submit, options) then
        pcall(give_up, "the site's cli_filter.lua has failed")
    end
    return slurm.SUCCESS
end

function slurm_cli_setup_defaults()
    return slurm.SUCCESS
end

function slurm_cli_post_submit(_, job_id)
    pcall(queuewise_post_submit, job_id)
    return slurm.SUCCESS
end
