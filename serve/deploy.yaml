# For `serve deploy` on a cluster: see docs/cluster.md.
proxy_location: HeadOnly
http_options:
  host: 127.0.0.1 # reach it through an SSH tunnel; a non-loopback host requires THREATWEAVE_API_TOKEN
  port: 8000
logging_config:
  enable_access_log: false

applications:
  - name: threatweave
    import_path: threatweave.serve.deployment:application
    args:
      model: models:/threat-reports-extractor@champion
      threads: 2
    deployments:
      - name: Threatweave
        # For a fixed count, replace this with `num_replicas: N`.
        autoscaling_config:
          min_replicas: 1
          max_replicas: 4
          target_ongoing_requests: 8
        # By default, a replica reserves `threads` CPUs, and 0.25 GPU if a live node has one.
        # ray_actor_options: {num_cpus: 2, num_gpus: 0.25}
