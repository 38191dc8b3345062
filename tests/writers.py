"""Write synthetic jobs as each scheduler would, for the tests that run over all readers and for the benchmarks."""

import json
import time
from typing import NamedTuple

from queuewise.jobs.units import duration


class Job(NamedTuple):
    number: int
    user: str
    name: str
    submit: int
    wait: int
    run: int
    limit: int
    cpus: int
    cpu_seconds: int
    used_mib: int
    failed: bool

    @property
    def start(self):
        return self.submit + self.wait

    @property
    def end(self):
        return self.start + self.run


def changed(record, *pairs):
    for old, new in pairs:
        assert old in record
        record = record.replace(old, new)
    return record


def iso(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


def clock(seconds):
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def sacct(job):
    state = "FAILED" if job.failed else "COMPLETED"
    shared = f"{iso(job.start)}|{iso(job.end)}|{state}|{duration(job.run)}|{job.cpus}|{duration(job.cpu_seconds)}"
    own = f"{job.number}|{job.user}|{job.name}|{iso(job.submit)}|{shared}|{duration(job.limit)}|\n"
    return own + f"{job.number}.batch||batch|{iso(job.start)}|{shared}||{job.used_mib}M\n"


def sacct_json(job):
    used = {"seconds": job.cpu_seconds, "microseconds": 0}
    step = {"step": {"id": "batch"}, "time": {"total": used}}
    step["tres"] = {"requested": {"total": [{"type": "mem", "count": job.used_mib * 2**20}]}}
    times = {"submission": job.submit, "start": job.start, "end": job.end, "elapsed": job.run, "limit": job.limit // 60}
    record = {"account": "lab", "comment": {}, "job_id": job.number, "user": job.user, "name": job.name}
    record |= {"time": times | {"total": used}, "state": {"current": "FAILED" if job.failed else "COMPLETED"}}
    record |= {"tres": {"allocated": [{"type": "cpu", "count": job.cpus}]}, "steps": [step]}
    return json.dumps(record, indent=1) + ",\n"


def completion_log(job):
    return (
        f"JobId={job.number} UserId={job.user}(1001) GroupId=lab(100) Name={job.name} "
        f"JobState={'FAILED' if job.failed else 'COMPLETED'} Partition=batch TimeLimit={job.limit // 60} "
        f"StartTime={iso(job.start)} EndTime={iso(job.end)} NodeList=n1 NodeCnt=1 ProcCnt={job.cpus} WorkDir=/home "
        f"ReservationName= Tres=cpu={job.cpus},node=1 Account=lab QOS=normal WcKey= Cluster=c "
        f"SubmitTime={iso(job.submit)} EligibleTime={iso(job.submit)} DerivedExitCode=0:0 ExitCode={job.failed:d}:0 \n"
    )


def pbs(job):
    quote = "'" if '"' in job.name else '"'
    name = f"{quote}{job.name}{quote}" if " " in job.name else job.name
    return (
        f"{time.strftime('%m/%d/%Y %H:%M:%S', time.gmtime(job.end))};E;{job.number}.head;user={job.user} group=lab "
        f"jobname={name} queue=work ctime={job.submit} qtime={job.submit} etime={job.submit} start={job.start} "
        f"exec_host=n{job.number % 99}/0*{job.cpus} Resource_List.ncpus={job.cpus} Resource_List.nodect=1 "
        f"Resource_List.mem=64gb Resource_List.select=1:ncpus={job.cpus} Resource_List.walltime={clock(job.limit)} "
        f"session=99 end={job.end} Exit_status={job.failed:d} resources_used.cput={clock(job.cpu_seconds)} "
        f"resources_used.mem={job.used_mib * 1024}kb resources_used.walltime={clock(job.run)} run_count=1\n"
    )


def lsf(job):
    name = job.name.replace('"', '""')
    return (
        f'"JOB_FINISH" "10.1" {job.end} {job.number} 1001 2 {job.cpus} {job.submit} 0 0 {job.start} "{job.user}" '
        f'"normal" "rusage[mem=65536]" "" "" "login" "/home" "" "" "" "1.2" 2 "a" "b" 1 '
        f'"{job.cpus}*n{job.number % 99}" '
        f'{32 if job.failed else 64} 1.0 "{name}" "echo ""x""" {job.cpu_seconds}.0 0.0 {"0 " * 17}"" "lab" '
        f'{256 * job.failed} 1 "" "" 0 {job.used_mib * 1024} 0 "" "" "" "" 0 "" 0 "" -1 "" "" "" "" -1 '
        f'"" "" 0 "" 0 "" "" '
        f'1 1032 "0" 0 {job.limit} 0 0 "select[type == any]" "" -1 "" -1 0 "" 0 0 "" {job.run} "/home" 0 ""\n'
    )


def grid_engine(job, scale=1, more=":0:0"):
    stamps = ":".join(str(stamp * scale) for stamp in (job.submit, job.start, job.end))
    return (
        f"all.q:n1:lab:{job.user}:{job.name}:{job.number}:sge:0:{stamps}:0:{job.failed:d}:{job.run}:0:0:"
        f"{job.used_mib * 1024}:{'0:' * 14}NONE:dept:smp:{job.cpus}:0:{job.cpu_seconds}:0:0:"
        f"-l h_rt={job.limit} -pe smp {job.cpus}:0:NONE:0{more}\n"
    )


def grid_engine_json(job):
    stamps = {"submission_time": job.submit * 10**6, "start_time": job.start * 10**6, "end_time": job.end * 10**6}
    usage = {"rusage": {"ru_wallclock": job.run}, "eusage": {"cpu": job.cpu_seconds, "maxrss": job.used_mib * 2**20}}
    record = {"job_number": job.number, "task_number": 0, **stamps, "owner": job.user, "job_name": job.name}
    record |= {"slots": job.cpus, "category": f"-l h_rt={job.limit}", "failed": 0, "exit_status": int(job.failed)}
    return json.dumps(record | {"usage": usage}) + "\n"


def ad(job):
    return {
        **{"ClusterId": job.number, "ProcId": 0, "Owner": job.user, "JobBatchName": job.name, "JobStatus": 4},
        **{"QDate": job.submit, "JobCurrentStartDate": job.start, "CompletionDate": job.end, "NumJobStarts": 1},
        **{"RemoteWallClockTime": float(job.run), "AllowedExecuteDuration": job.limit, "RequestCpus": job.cpus},
        **{"RemoteUserCpu": float(job.cpu_seconds), "ResidentSetSize_RAW": job.used_mib * 1024},
        **{"ExitCode": int(job.failed), "Cmd": "/bin/run", "Rank": 0.0, "In": "/dev/null", "MyType": "Job"},
    }


def htcondor(job, ending="\n"):
    return "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in ad(job).items()) + ending


def swf(job):
    each = f"{job.cpu_seconds / job.cpus:.6f} {job.used_mib * 1024 / job.cpus:.6f}"
    numbers = f"{job.number:6} {job.submit - 10**9:9} {job.wait:6} {job.run:6} {job.cpus:4}"
    return f"{numbers} {each} {job.cpus} {job.limit} -1 {not job.failed:d} {job.user[4:]} -1 -1 1 -1 -1 -1\n"


def table(job):
    name = '"{}"'.format(job.name.replace('"', '""'))
    times = f"{iso(job.submit)},{iso(job.start)},{iso(job.end)},{job.limit}"
    state = "failed" if job.failed else "done"
    return f"{job.number},{job.user},{name},{times},{job.cpus},{job.cpu_seconds},{job.used_mib},{state}\n"


class Format(NamedTuple):
    record: object
    separator: str
    header: str = ""
    footer: str = ""
    lacks: tuple = ()

    def text(self, jobs):
        records = "".join(map(self.record, jobs))
        return self.header + (records.removesuffix(",\n") if self.footer else records) + self.footer


FORMATS = {
    "sacct": Format(sacct, "|", "JobID|User|JobName|Submit|Start|End|State|Elapsed|NCPUS|TotalCPU|Timelimit|MaxRSS\n"),
    "sacct JSON": Format(sacct_json, ":", '{"jobs": [\n', "\n]}\n"),
    "completion log": Format(completion_log, " ", lacks=("cpu_seconds", "memory_used_bytes")),
    "PBS": Format(pbs, " "),
    "LSF": Format(lsf, " "),
    "Grid Engine": Format(grid_engine, ":", "# Version: 8.1.9\n"),
    "Univa": Format(lambda job: grid_engine(job, 1000, ":0:0:NONE:NONE:0:0:login:/home:qsub a:1.0"), ":"),
    "Grid Engine JSON": Format(grid_engine_json, ","),
    "HTCondor": Format(htcondor, "="),
    "HTCondor history": Format(lambda job: htcondor(job, f"*** Offset = 0 ClusterId = {job.number}\n"), "="),
    "HTCondor JSON": Format(lambda job: json.dumps(ad(job), indent=2) + ",\n", ":", "[\n", "\n]\n"),
    "SWF": Format(swf, " ", f"; UnixStartTime: {10**9}\n", lacks=("name", "username")),
    "table": Format(
        table, ",", "Job,User,Name,Submitted,Started,Ended,Limit (s),Cores,cpu_seconds,Max memory MB,Status\n"
    ),
}


def ordinary_jobs(count, first=1):
    return [
        Job(
            n,
            f"user{n % 97}",
            f"run{n}",
            17 * 10**8 + 61 * n,
            n % 900,
            700 + n * 37 % 9000,
            14400,
            2 ** (n % 5),
            600 + n % 99,
            50 + n % 999,
            n % 7 == 0,
        )
        for n in range(first, first + count)
    ]
