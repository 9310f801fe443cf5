"""What users and servers can ask for: settings, jobs and a site's policy."""
