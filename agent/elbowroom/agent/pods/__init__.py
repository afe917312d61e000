"""What each pod uses, from its cgroups alone."""
