"""The errors that a user can mend. Each message says what happened, where, and what to do."""


class QueuewiseError(Exception):
    """Unusable input. The command line prints the message and exits with status 1."""


class LogError(QueuewiseError):
    """A log cannot be read at all. A single bad row is not an error: it is rejected and counted."""


class UnknownFormatError(LogError):
    """A file is empty, or in no format that queuewise reads."""


class SettingsError(QueuewiseError):
    """A file of settings holds something unknown or out of range."""


class UsageError(SettingsError):
    """A flag, argument or parameter is wrong, whatever the files hold. The command line exits with status 2."""


class RuleError(QueuewiseError):
    """The site's efficiency rule cannot be run."""


class StoreError(QueuewiseError):
    """The store cannot be opened or written."""


class DamagedStoreError(StoreError):
    """A file of the store is missing or corrupt."""


class ChangedStoreError(StoreError):
    """A file left the store while it was being read, as when jobs are forgotten. Another try will succeed."""


class SimulationError(QueuewiseError):
    """The jobs cannot be replayed as asked."""


class PredictionError(QueuewiseError):
    """A model cannot be trained or loaded, or a request cannot be understood."""


class BehaviorError(QueuewiseError):
    """The log lacks what it takes to tell how users submit."""


class SchedulerError(QueuewiseError):
    """One of the scheduler's commands is missing or failed."""


class SlowSchedulerError(SchedulerError):
    """One of the scheduler's commands did not answer in time."""


class MonitoringError(QueuewiseError):
    """Prometheus cannot be reached, or has not given a whole answer."""


class ServiceError(QueuewiseError):
    """The daemon cannot start, cannot be reached, or has nothing to answer from."""


class AccessError(QueuewiseError):
    """A caller asks for what is not theirs to see."""


class NotFoundError(QueuewiseError):
    """What is asked for by name does not exist, or is not the caller's to know of."""


class MailError(QueuewiseError):
    """Mail cannot be written or sent."""


class PluginError(QueuewiseError):
    """The Slurm plugin cannot be built."""
