version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
  except:
    # Callers write hermes.v1.Sessions/ListSessions.
    - SERVICE_SUFFIX
breaking:
  use:
    - FILE
