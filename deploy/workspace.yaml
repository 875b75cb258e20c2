# Dagster's list of code locations: where the webserver and the daemon find the code server.
load_from:
  - grpc_server:
      location_name: workspaces
      host:
        env: DAGSTER_CODE_HOST
      port:
        env: DAGSTER_CODE_PORT
