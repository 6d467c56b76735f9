groups:
  - name: lastcall
    rules:
      - alert: LastcallNodeUnprotected
        expr: max by (node, finding) (lastcall_doctor_findings{finding!~"host-restart-unheld|aks-auto-drain|kured|preempt-ignored|nothing-to-stop"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is not fully protected: {{ $labels.finding }}"
          description: The agent's log, and `lastcall doctor` on that node, give the fix.
      - alert: LastcallAgentDegraded
        expr: min by (node, dependency) (lastcall_up{dependency=~"node|pods|services|config"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.node }} cannot read its {{ $labels.dependency }}"
          description: The agent's /status and its log give the cause.
      - alert: LastcallNoLeader
        expr: max(lastcall_controller_leader) == 0 or absent(lastcall_controller_leader)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No lastcall controller is leading
          description: Nodes stay in their load balancers while they drain, and every drain waits for an ack.
      - alert: LastcallAzureAccess
        expr: max(lastcall_controller_azure_problems) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The controller cannot write the load balancers
          description: Its log names the credential or the action that is missing.
      - alert: LastcallCannotFence
        expr: max(lastcall_controller_fence_problems) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The controller could not fence a dead node
          description: Its log names the credential or the right that is missing.
      - alert: LastcallAckFailed
        expr: sum(increase(lastcall_controller_acks_total{result="failed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A node could not be taken out of its load balancers
          description: The Node's Events give Azure's reason.
      - alert: LastcallAcksSlow
        expr: histogram_quantile(0.9, sum by (le) (rate(lastcall_controller_ack_seconds_bucket{result="down"}[1h]))) > 10
        labels: {severity: warning}
        annotations:
          summary: Acks come too late for a 30 s notice
          description: Serving pods wait about 9 s for the ack, and then stop with traffic still coming.
      - alert: LastcallDrainUnclean
        expr: sum by (reason) (increase(lastcall_controller_notices_total{outcome="unclean"}[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: "A drain for {{ $labels.reason }} was unclean"
          description: The controller's record of the notice lists the pods and the problems.
      - alert: LastcallServiceWentDark
        expr: sum(increase(lastcall_controller_service_dark_seconds_sum[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A Service had no ready endpoint because a node went away
          description: "`lastcall history --since 1h` names the Service and the node."
      - alert: LastcallNodeVanished
        expr: sum(increase(lastcall_controller_nodes_vanished_total{notice="false"}[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: A node was deleted with no notice
          description: The cloud gave none, no agent was running, or something else removed the node.
      - alert: LastcallNodeStuck
        expr: max by (node) (lastcall_marked) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has been out of service for an hour"
          description: The cloud still lists its event, its metadata service is unreachable, or a person set the draining label.
