#!/bin/sh
# Slurm's MailProg, written by `queuewise mail install`. slurmctld runs it with -s SUBJECT RECIPIENTS.
# It leaves a notice in the spool and returns. One copy of it at a time works through the spool in the background.
# Without arguments, it only starts that copy.

self=@SELF@
spool=@SPOOL@
mail_program=@MAIL_PROGRAM@
password_file=@PASSWORD_FILE@
export @VARIABLES@

# A notice has the recipients on its first line, the subject on its second, and then Slurm's variables.
notice() {
    printf '%s\0' "$recipients" "$subject" \
        "SLURM_JOB_MAIL_TYPE=$SLURM_JOB_MAIL_TYPE" "SLURM_CLUSTER_NAME=$SLURM_CLUSTER_NAME" \
        "SLURM_JOB_ID=$SLURM_JOB_ID" "SLURM_JOB_USER=$SLURM_JOB_USER" \
        "SLURM_JOB_RESTART_COUNT=$SLURM_JOB_RESTART_COUNT" "SLURM_HET_JOB_ID=$SLURM_HET_JOB_ID" \
        "SLURM_ARRAY_JOB_ID=$SLURM_ARRAY_JOB_ID" "SLURM_ARRAY_TASK_ID=$SLURM_ARRAY_TASK_ID" \
        "SLURM_ARRAY_TASK_COUNT=$SLURM_ARRAY_TASK_COUNT" |
        as_lines
}

as_lines() { LC_ALL=C tr '\001-\037\177\000' '[ *32]\n'; }

# If logger failed, nothing would read the worker's messages, and its next one would stop it.
tell() { logger -t queuewise-mail -p mail.warning || cat >/dev/null; }

# slurmctld waits until our output is closed, and then kills our process group. The first setsid leaves that group
# before we return, and the second, as the leader of a group, forks.
detach() { setsid setsid env -i "$self" "$@" </dev/null >/dev/null 2>&1; }

send_plain() {
    # A mail program would take -x for an option, and |x or /x for a command or a file.
    addresses=$(printf '%s\n' "$1" | tr ', ' '[\n*]' |
        LC_ALL=C grep -aE "^(_|[^[:punct:][:cntrl:]])([^[:punct:][:cntrl:]]|[_.+@'=-])*\$")
    if [ -z "$addresses" ]; then
        printf 'None of the recipients is a mail address, so this was not sent: %s\n' "$2" | tell
        return 0
    fi
    # A mail reader would decode what follows =?, line breaks and all.
    subject=$(printf '%s\n' "$2" | LC_ALL=C sed 's/=?/= ?/g')
    # The addresses are split into words on purpose.
    timeout -s KILL 120 "$mail_program" -s "$subject" $addresses </dev/null 9>&- && return
    printf '%s failed with status %s, and did not send: %s\n' "$mail_program" $? "$subject" | tell
    return 1
}

send_some() {
    # The worker removes each notice that it has sent. What it leaves goes as Slurm's plain mail.
    {
        timeout -s KILL 1800 nice @WORKER@ "$@" ||
            echo "The worker ended with status $?, so the mails that it left go plain."
    } 2>&1 | tell
    for file; do
        [ -f "$file" ] || continue
        { IFS= read -r recipients; IFS= read -r subject; } <"$file"
        if send_plain "$recipients" "$subject"; then rm -f "$file"; else mv "$file" "$spool/failed/"; fi || exit 1
    done
}

work() {
    # The lock on 9 lets one copy work. The lock on 8 lets one more wait for its turn.
    exec 9>"$spool/working.lock"
    flock 9 || exit 1
    flock -u 8
    exec 8>&-
    if [ -n "$password_file" ]; then
        QUEUEWISE_SMTP_PASSWORD=$(cat "$password_file")
        export QUEUEWISE_SMTP_PASSWORD
    fi
    find "$spool/failed" -type f -mtime +30 -delete
    while names=$(ls "$spool/new" | head -n 100) && [ -n "$names" ]; do
        set --
        for name in $names; do set -- "$@" "$spool/new/$name"; done
        send_some "$@"
    done
}

wake() (
    exec 8>"$spool/waiting.lock"
    # Status 99 means that a copy is waiting already, and it will find our notice.
    flock -n -E 99 8
    case $? in 0) detach --work ;; 99) ;; *) echo "Cannot lock $spool/waiting.lock."; exit 1 ;; esac
)

set -f
umask 077
cd /
case $1 in
    -s)
        subject=$2
        shift 2
        recipients=$*
        name=$(date +%s.%N).$$
        if mkdir -p "$spool/new" "$spool/failed" && touch "$spool/working.lock" "$spool/waiting.lock" &&
            notice >"$spool/$name" && mv "$spool/$name" "$spool/new/"; then
            wake
            exit
        fi
        rm -f "$spool/$name"
        echo "The spool $spool cannot be used, so the mail goes plain." | tell
        detach --plain "$(printf %s "$recipients" | as_lines)" "$(printf %s "$subject" | as_lines)"
        ;;
    --plain) send_plain "$2" "$3" ;;
    --work) work ;;
    '') wake ;;
    *) echo "usage: $0 -s SUBJECT RECIPIENTS" >&2; exit 2 ;;
esac
