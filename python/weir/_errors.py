"""The exceptions that Weir raises."""


class Error(RuntimeError):
    """This worker cannot go on, and has left the job."""

    __module__ = "weir"


class JobError(Error):
    """The job file, the model or the dataset is wrong, or differs from the running job's."""

    __module__ = "weir"


class JobEnded(SystemExit):
    """The job was stopped, or it finished without this worker.

    If the script does not catch this, it exits with status 0.
    """

    __module__ = "weir"
