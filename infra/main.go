// Command infra is the CDK app: one stack that holds one Turnbook.
package main

import (
	"cmp"
	"flag"
	"fmt"
	"os"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awssns"
	"github.com/aws/jsii-runtime-go"

	"github.com/turnbook/turnbook/infra/turnbook"
)

type options struct {
	turnbook.Props
	stackName, alarmTopicArn string
}

func main() {
	var o options
	flag.StringVar(&o.ConfigFile, "config", "../turnbook.yaml", "the config file")
	flag.StringVar(&o.FunctionsDir, "functions", "../build/functions", "the compiled functions, as make functions leaves them")
	flag.StringVar(&o.ChildFiles, "child-files", "", "a folder to ship with the function that runs child processes")
	flag.StringVar(&o.stackName, "stack", "Turnbook", "the stack's name")
	flag.StringVar(&o.alarmTopicArn, "alarm-topic", "", "the ARN of an SNS topic for the alarms")
	flag.Parse()
	if err := synth(o); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func synth(o options) error {
	defer jsii.Close()
	app := awscdk.NewApp(&awscdk.AppProps{Outdir: new(cmp.Or(os.Getenv("CDK_OUTDIR"), "cdk.out")), AnalyticsReporting: new(false)})
	if _, err := newStack(app, o); err != nil {
		return err
	}
	app.Synth(nil)
	return nil
}

func newStack(app awscdk.App, o options) (awscdk.Stack, error) {
	stack := awscdk.NewStack(app, &o.stackName, &awscdk.StackProps{Description: new("Turnbook: durable AI-agent turns")})
	if o.alarmTopicArn != "" {
		o.AlarmTopic = awssns.Topic_FromTopicArn(stack, new("AlarmTopic"), &o.alarmTopicArn)
	}
	book, err := turnbook.New(stack, "Turnbook", o.Props)
	if err != nil {
		return nil, err
	}
	output := func(name string, value *string, description string) {
		awscdk.NewCfnOutput(stack, &name, &awscdk.CfnOutputProps{Value: value, Description: &description})
	}
	output("ApiUrl", book.API.Url(), "The value for TURNBOOK_URL")
	output("IntakeQueueUrl", book.IntakeQueue.QueueUrl(), "The FIFO queue that producers send turns to")
	output("OperatorKeySecretArn", book.OperatorKey.SecretArn(), "The secret that holds the operator key")
	return stack, nil
}
