// Command infra is the CDK app: one stack that holds one Turnbook.
package main

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/jsii-runtime-go"

	"github.com/turnbook/turnbook/infra/turnbook"
)

func main() {
	var o options
	o.register(flag.CommandLine)
	flag.Parse()
	if err := synth(o); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func synth(o options) error {
	defer closeJSII()
	app := awscdk.NewApp(
		&awscdk.AppProps{Outdir: new(cmp.Or(os.Getenv("CDK_OUTDIR"), "cdk.out")), AnalyticsReporting: new(false)},
	)
	stack, err := newStack(app, o)
	if err != nil {
		return err
	}
	app.Synth(nil)
	if o.plainDir == "" {
		return nil
	}
	return writePlain(*app.Outdir(), *stack.TemplateFile(), o.plainDir)
}

// closeJSII stops CDK's Node process. It waits only a while, because Node can hang as it exits, after the work is done.
func closeJSII() {
	closed := make(chan struct{})
	go func() {
		jsii.Close()
		close(closed)
	}()
	select {
	case <-closed:
	case <-time.After(15 * time.Second):
	}
}

func newStack(app awscdk.App, o options) (awscdk.Stack, error) {
	props := &awscdk.StackProps{Description: new("Turnbook: durable AI-agent turns")}
	if o.plainDir != "" {
		props.Synthesizer = plainSynthesizer()
	}
	stack := awscdk.NewStack(app, &o.stackName, props)
	if o.plainDir != "" {
		awscdk.NewCfnParameter(
			stack,
			new(codeBucket),
			&awscdk.CfnParameterProps{Description: new("The S3 bucket, in this region, that holds the functions' zip files")},
		)
	}
	if err := o.importResources(stack); err != nil {
		return nil, err
	}
	book, err := turnbook.New(stack, "Turnbook", o.Props)
	if err != nil {
		return nil, err
	}
	output := func(name string, value *string, description string) {
		awscdk.NewCfnOutput(stack, &name, &awscdk.CfnOutputProps{Value: value, Description: &description})
	}
	output("ApiUrl", book.URL, "The value for TURNBOOK_URL")
	output("IntakeQueueUrl", book.IntakeQueue.QueueUrl(), "The FIFO queue that producers send turns to")
	output("OperatorKeySecretArn", book.OperatorKey.SecretArn(), "The secret that holds the operator key")
	if o.Domain != nil {
		output("DomainTarget", book.API.DomainName().DomainNameAliasDomainName(), "What the domain's DNS record points to")
	}
	return stack, nil
}
