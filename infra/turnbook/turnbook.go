// Package turnbook is the CDK construct for a whole Turnbook deployment.
package turnbook

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsapigateway"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsdynamodb"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsevents"
	"github.com/aws/aws-cdk-go/awscdk/v2/awseventstargets"
	"github.com/aws/aws-cdk-go/awscdk/v2/awskms"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslambda"
	"github.com/aws/aws-cdk-go/awscdk/v2/awss3"
	"github.com/aws/aws-cdk-go/awscdk/v2/awssecretsmanager"
	"github.com/aws/aws-cdk-go/awscdk/v2/awssns"
	"github.com/aws/aws-cdk-go/awscdk/v2/awssqs"
	"github.com/aws/aws-cdk-go/awscdk/v2/interfaces/interfacesawscloudwatch"
	"github.com/aws/constructs-go/constructs/v10"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/deploy"
)

// Props configures a deployment.
type Props struct {
	// ConfigFile is the path of turnbook.yaml. It is checked now, and shipped beside each function's binary.
	ConfigFile string
	// FunctionsDir holds the binaries intake, stream, tool, notify, reconcile and child, compiled for linux/arm64.
	FunctionsDir string
	// ChildFiles, if set, is a folder whose files are shipped beside the child function's binary: the programs that the
	// config's commands name. If it has a Dockerfile, that function is a container image, built from those files.
	ChildFiles string
	// AlarmTopic, if set, is told of every alarm.
	AlarmTopic awssns.ITopic
	// EncryptionKey, if set, encrypts the table, the bucket and the queues.
	EncryptionKey awskms.IKey
	// PeakTurnsPerSecond, if it is over 100, warms the table for that rate and gives the reconciler more processor time.
	// AWS charges once for the warming, which cannot be undone.
	PeakTurnsPerSecond int
}

// Turnbook is the part of a deployment that other constructs refer to.
type Turnbook struct {
	API awsapigateway.RestApi
	// IntakeQueue is for producers: grant them sqs:SendMessage on it.
	IntakeQueue awssqs.Queue
	OperatorKey awssecretsmanager.Secret
}

// builder holds what the parts of a deployment share.
type builder struct {
	Props
	scope constructs.Construct
	// staging holds the functions' files until CDK has copied them.
	staging string
	// toolBuild changes with the tool function's binary, and so with the Go tools in it.
	toolBuild string

	table     awsdynamodb.Table
	bucket    awss3.Bucket
	queues    struct{ intake, stream, tool, usage, notify, child queue }
	allQueues []queue
	functions []function
	alarms    []interfacesawscloudwatch.IAlarmRef
	needs     stackspec.Needs
}

// New adds a deployment to a stack. A mistake in the config is an error that names its file, line and remedy.
func New(scope constructs.Construct, id string, props Props) (*Turnbook, error) {
	if props.PeakTurnsPerSecond < 0 || props.PeakTurnsPerSecond > maxPeak {
		return nil, fmt.Errorf(
			"the peak of %d turns a second is not from 0 to %d, the most that the indexes' shards take",
			props.PeakTurnsPerSecond,
			maxPeak,
		)
	}
	needs, err := deploy.Check(props.ConfigFile)
	if err != nil {
		return nil, err
	}
	staging, err := stageFunctions(props, needs)
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(staging) }()

	b := &builder{Props: props, scope: constructs.NewConstruct(scope, &id), staging: staging, needs: needs}
	b.toolBuild, err = hashFile(filepath.Join(props.FunctionsDir, "tool"))
	if err != nil {
		return nil, err
	}
	b.addStorage()
	b.addQueues()
	operatorKey := awssecretsmanager.NewSecret(b.scope, new("OperatorKey"), &awssecretsmanager.SecretProps{
		Description: new("Turnbook's operator key"),
		GenerateSecretString: &awssecretsmanager.SecretStringGenerator{
			PasswordLength:     new(40.0),
			ExcludePunctuation: new(true),
		},
	})
	intake, reconcile := b.addFunctions(operatorKey)
	b.addSchedule(reconcile.Function)
	b.alarmOnMetrics()
	b.addDashboard()
	return &Turnbook{API: b.addAPI(intake.Function), IntakeQueue: b.queues.intake.Queue, OperatorKey: operatorKey}, nil
}

func (b *builder) addAPI(intake awslambda.IFunction) awsapigateway.RestApi {
	api := awsapigateway.NewLambdaRestApi(b.scope, new("Api"), &awsapigateway.LambdaRestApiProps{
		Handler:       intake,
		RestApiName:   awscdk.Stack_Of(b.scope).StackName(),
		EndpointTypes: &[]awsapigateway.EndpointType{awsapigateway.EndpointType_REGIONAL},
		// The logging role is one for the whole account, so it is not ours to set.
		CloudWatchRole: new(false),
		DeployOptions:  &awsapigateway.StageOptions{StageName: new("live")},
		IntegrationOptions: &awsapigateway.LambdaIntegrationOptions{
			ResponseTransferMode: awsapigateway.ResponseTransferMode_STREAM,
			Timeout:              duration(stackspec.IntakeTimeout),
			AllowTestInvoke:      new(false),
		},
	})
	// Remove the output that CDK adds. The app chooses the stack's outputs.
	api.Node().TryRemoveChild(new("Endpoint"))
	return api
}

func (b *builder) addSchedule(reconcile awslambda.IFunction) {
	rule := awsevents.NewRule(b.scope, new("Schedule"), &awsevents.RuleProps{
		Schedule: awsevents.Schedule_Rate(duration(stackspec.ReconcileEvery)),
		// A failed run is not retried, because the next scheduled run does the same work.
		Targets: &[]awsevents.IRuleTarget{
			awseventstargets.NewLambdaFunction(reconcile, &awseventstargets.LambdaFunctionProps{RetryAttempts: new(0.0)}),
		},
	})
	b.alarmOnSilence(rule)
}

func duration(d time.Duration) awscdk.Duration { return awscdk.Duration_Seconds(new(d.Seconds())) }
