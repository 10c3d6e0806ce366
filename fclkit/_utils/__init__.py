"""Files, devices and progress: nothing about learning."""
