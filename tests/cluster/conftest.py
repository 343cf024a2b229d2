collect_ignore = ["isolated"]  # test_cluster.py runs these, where there is no network
