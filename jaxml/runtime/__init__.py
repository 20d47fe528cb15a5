"""The machine: threads, devices, hosts, compiled programs and every size threshold."""
