"""The CNI protocol: requests, results, errors and the API that the shim calls."""
