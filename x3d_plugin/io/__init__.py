"""Files: checkpoints, configs and scans."""
