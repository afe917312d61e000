// The stock kube-scheduler, with the plugin Elbowroom registered.
package main

import (
	"os"

	"k8s.io/component-base/cli"
	_ "k8s.io/component-base/logs/json/register"          // --logging-format=json
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // the API client's metrics
	_ "k8s.io/component-base/metrics/prometheus/version"  // kubernetes_build_info
	"k8s.io/kubernetes/cmd/kube-scheduler/app"

	"elbowroom.io/plugin/elbowroom"
)

func main() {
	os.Exit(cli.Run(app.NewSchedulerCommand(app.WithPlugin(elbowroom.Name, elbowroom.New))))
}
