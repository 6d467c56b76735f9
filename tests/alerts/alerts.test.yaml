# For `promtool test rules`. Each alert is quiet at one time, and fires at another.
rule_files: [../../manifests/chart/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'lastcall_doctor_findings{node="a", finding="lock-not-held"}', values: 1x20}
      - {series: 'lastcall_doctor_findings{node="a", finding="kured"}', values: 1x20}
      - {series: 'lastcall_doctor_findings{node="b", finding="lock-not-held"}', values: 0x20}
    promql_expr_test:
      - {eval_time: 5m, expr: 'ALERTS{alertname="LastcallNodeUnprotected", alertstate="firing"}', exp_samples: []}
      - eval_time: 11m
        expr: ALERTS{alertname="LastcallNodeUnprotected", alertstate="firing"}
        exp_samples:
          - {labels: 'ALERTS{alertname="LastcallNodeUnprotected", alertstate="firing", severity="warning", node="a", finding="lock-not-held"}', value: 1}
  - interval: 1m
    input_series:
      - {series: 'lastcall_up{node="a", dependency="config"}', values: 0x20}
      - {series: 'lastcall_up{node="a", dependency="pods"}', values: 1x20}
    promql_expr_test:
      - {eval_time: 5m, expr: 'ALERTS{alertname="LastcallAgentDegraded", alertstate="firing"}', exp_samples: []}
      - eval_time: 11m
        expr: ALERTS{alertname="LastcallAgentDegraded", alertstate="firing"}
        exp_samples:
          - {labels: 'ALERTS{alertname="LastcallAgentDegraded", alertstate="firing", severity="warning", node="a", dependency="config"}', value: 1}
  - interval: 1m
    input_series:
      - {series: 'lastcall_controller_leader{pod="a"}', values: 1x4 0x10}
      - {series: 'lastcall_controller_leader{pod="b"}', values: 0x15}
    promql_expr_test:
      - {eval_time: 4m, expr: 'ALERTS{alertname="LastcallNoLeader", alertstate="firing"}', exp_samples: []}
      - eval_time: 9m
        expr: ALERTS{alertname="LastcallNoLeader", alertstate="firing"}
        exp_samples:
          - {labels: 'ALERTS{alertname="LastcallNoLeader", alertstate="firing", severity="critical"}', value: 1}
  - interval: 1m
    input_series:
      - {series: 'lastcall_controller_azure_problems', values: 0x4 1x10}
    promql_expr_test:
      - {eval_time: 6m, expr: 'ALERTS{alertname="LastcallAzureAccess", alertstate="firing"}', exp_samples: []}
      - eval_time: 11m
        expr: ALERTS{alertname="LastcallAzureAccess", alertstate="firing"}
        exp_samples:
          - {labels: 'ALERTS{alertname="LastcallAzureAccess", alertstate="firing", severity="critical"}', value: 1}
  - interval: 1m
    input_series:
      - {series: 'lastcall_controller_acks_total{result="failed"}', values: 0x4 1x4}
      - {series: 'lastcall_controller_acks_total{result="down"}', values: 0+1x9}
    promql_expr_test:
      - {eval_time: 4m, expr: 'ALERTS{alertname="LastcallAckFailed", alertstate="firing"}', exp_samples: []}
      - eval_time: 6m
        expr: ALERTS{alertname="LastcallAckFailed", alertstate="firing"}
        exp_samples:
          - {labels: 'ALERTS{alertname="LastcallAckFailed", alertstate="firing", severity="warning"}', value: 1}
  - interval: 1m
    input_series:
      - {series: 'lastcall_controller_ack_seconds_bucket{result="down", le="5.0"}', values: 0 1 2 2 2 2}
      - {series: 'lastcall_controller_ack_seconds_bucket{result="down", le="20.0"}', values: 0+1x5}
      - {series: 'lastcall_controller_ack_seconds_bucket{result="down", le="+Inf"}', values: 0+1x5}
    promql_expr_test:
      - {eval_time: 2m, expr: 'ALERTS{alertname="LastcallAcksSlow", alertstate="firing"}', exp_samples: []}
      - eval_time: 5m
        expr: ALERTS{alertname="LastcallAcksSlow", alertstate="firing"}
        exp_samples:
          - {labels: 'ALERTS{alertname="LastcallAcksSlow", alertstate="firing", severity="warning"}', value: 1}
  - interval: 1m
    input_series:
      - {series: 'lastcall_controller_notices_total{reason="reboot", outcome="unclean"}', values: 0x4 1x4}
      - {series: 'lastcall_controller_notices_total{reason="reboot", outcome="clean"}', values: 0+1x9}
    promql_expr_test:
      - {eval_time: 4m, expr: 'ALERTS{alertname="LastcallDrainUnclean", alertstate="firing"}', exp_samples: []}
      - eval_time: 6m
        expr: ALERTS{alertname="LastcallDrainUnclean", alertstate="firing"}
        exp_samples:
          - {labels: 'ALERTS{alertname="LastcallDrainUnclean", alertstate="firing", severity="info", reason="reboot"}', value: 1}
  - interval: 1m
    input_series:
      - {series: lastcall_controller_service_dark_seconds_sum, values: 0x4 7.6x4}
      - {series: lastcall_controller_service_dark_seconds_count, values: 0+3x9}
    promql_expr_test:
      - {eval_time: 4m, expr: 'ALERTS{alertname="LastcallServiceWentDark", alertstate="firing"}', exp_samples: []}
      - eval_time: 6m
        expr: ALERTS{alertname="LastcallServiceWentDark", alertstate="firing"}
        exp_samples:
          - {labels: 'ALERTS{alertname="LastcallServiceWentDark", alertstate="firing", severity="warning"}', value: 1}
  - interval: 1m
    input_series:
      - {series: 'lastcall_controller_nodes_vanished_total{notice="false"}', values: 0x4 1x4}
      - {series: 'lastcall_controller_nodes_vanished_total{notice="true"}', values: 0+1x9}
    promql_expr_test:
      - {eval_time: 4m, expr: 'ALERTS{alertname="LastcallNodeVanished", alertstate="firing"}', exp_samples: []}
      - eval_time: 6m
        expr: ALERTS{alertname="LastcallNodeVanished", alertstate="firing"}
        exp_samples:
          - {labels: 'ALERTS{alertname="LastcallNodeVanished", alertstate="firing", severity="info"}', value: 1}
  - interval: 1m
    input_series:
      - {series: 'lastcall_marked{node="a"}', values: 1x70}
      - {series: 'lastcall_marked{node="b"}', values: 1x20 0x50}
    promql_expr_test:
      - {eval_time: 30m, expr: 'ALERTS{alertname="LastcallNodeStuck", alertstate="firing"}', exp_samples: []}
      - eval_time: 61m
        expr: ALERTS{alertname="LastcallNodeStuck", alertstate="firing"}
        exp_samples:
          - {labels: 'ALERTS{alertname="LastcallNodeStuck", alertstate="firing", severity="warning", node="a"}', value: 1}
  - interval: 1m
    input_series:
      - {series: 'lastcall_controller_fence_problems', values: 0x4 1x10}
    promql_expr_test:
      - {eval_time: 6m, expr: 'ALERTS{alertname="LastcallCannotFence", alertstate="firing"}', exp_samples: []}
      - eval_time: 11m
        expr: ALERTS{alertname="LastcallCannotFence", alertstate="firing"}
        exp_samples:
          - {labels: 'ALERTS{alertname="LastcallCannotFence", alertstate="firing", severity="warning"}', value: 1}
