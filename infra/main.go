// Command infra is the CDK app: one stack that holds one Turnbook.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"time"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awskms"
	"github.com/aws/aws-cdk-go/awscdk/v2/awssns"
	"github.com/aws/jsii-runtime-go"

	"github.com/turnbook/turnbook/infra/turnbook"
)

type options struct {
	turnbook.Props
	stackName, alarmTopicArn, keyArn string
	// plainDir, if set, gets a template and zip files that need no CDK to deploy.
	plainDir string
}

var keyArn = regexp.MustCompile(`^arn:aws[a-z-]*:kms:[a-z0-9-]+:\d{12}:key/[A-Za-z0-9-]+$`)

func main() {
	var o options
	flag.StringVar(&o.ConfigFile, "config", "../turnbook.yaml", "the config file")
	flag.StringVar(
		&o.FunctionsDir,
		"functions",
		"../build/functions",
		"the compiled functions, as make functions leaves them",
	)
	flag.StringVar(&o.ChildFiles, "child-files", "", "a folder to ship with the function that runs child processes")
	flag.StringVar(&o.stackName, "stack", "Turnbook", "the stack's name")
	flag.StringVar(&o.alarmTopicArn, "alarm-topic", "", "the ARN of an SNS topic for the alarms")
	flag.StringVar(&o.keyArn, "kms-key", "", "the ARN of a KMS key for the table, the bucket and the queues")
	flag.Func("peak", "the most turns a second to be ready for, if that is over 100", func(given string) (err error) {
		o.PeakTurnsPerSecond, err = strconv.Atoi(given)
		if err != nil {
			return errors.New("write the turns a second in digits alone, such as 1000")
		}
		return nil
	})
	flag.StringVar(
		&o.plainDir,
		"plain",
		"",
		"a folder to write a plain CloudFormation template and the functions' zip files to",
	)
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
	if o.keyArn != "" {
		if !keyArn.MatchString(o.keyArn) {
			return nil, errors.New(
				"the KMS key is not given by its ARN; write arn:aws:kms:REGION:ACCOUNT:key/ID, since IAM takes no alias",
			)
		}
		o.EncryptionKey = awskms.Key_FromKeyArn(stack, new("Key"), &o.keyArn)
	}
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
