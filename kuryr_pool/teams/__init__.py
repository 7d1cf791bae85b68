"""NetworkProfiles: which namespaces are a team's, and what of the cloud is theirs."""
