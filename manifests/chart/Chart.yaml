apiVersion: v2
name: lastcall
description: Gets work off a VM on Azure, AWS or Google Cloud before the VM goes away. Tested against stand-ins, and on no real cloud
type: application
version: 0.1.0
appVersion: 0.1.0
# Watching Services by their type needs 1.31.
kubeVersion: ">=1.31.0-0"
keywords: [azure, aws, gce, spot, drain, shutdown]
