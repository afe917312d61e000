import signal

# So that a benchmark that is told to stop ends its servers too.
signal.signal(signal.SIGTERM, signal.default_int_handler)
