"""One bounded file per scheduler run. The format is described in docs/recording.md."""
