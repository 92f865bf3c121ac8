// Package turnbook is the CDK construct for a whole Turnbook deployment.
package turnbook

import (
	"os"
	"path/filepath"
	"time"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsapigateway"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsdynamodb"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsec2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsevents"
	"github.com/aws/aws-cdk-go/awscdk/v2/awseventstargets"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslambda"
	"github.com/aws/aws-cdk-go/awscdk/v2/awss3"
	"github.com/aws/aws-cdk-go/awscdk/v2/awssecretsmanager"
	"github.com/aws/aws-cdk-go/awscdk/v2/awssqs"
	"github.com/aws/aws-cdk-go/awscdk/v2/interfaces/interfacesawscloudwatch"
	"github.com/aws/constructs-go/constructs/v10"

	"github.com/turnbook/turnbook/internal/stackspec"
	"github.com/turnbook/turnbook/pkg/deploy"
)

// Turnbook is the part of a deployment that other constructs refer to.
type Turnbook struct {
	API awsapigateway.RestApi
	// URL is where apps reach the API: on the custom domain, if there is one.
	URL *string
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
	functions []*function
	alarms    []interfacesawscloudwatch.IAlarmRef
	needs     stackspec.Needs
	// securityGroups is made when the first function joins the VPC.
	securityGroups []awsec2.ISecurityGroup
}

// New adds a deployment to a stack. A mistake in the config is an error that names its file, line and remedy.
func New(scope constructs.Construct, id string, props Props) (*Turnbook, error) {
	if err := props.check(); err != nil {
		return nil, err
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
	all := b.addFunctions()
	b.grantWakeUps(all)
	b.grantIntake(all, operatorKey)
	b.grantWorkers(all)
	b.addSchedule(all.reconcile.Function)
	api, url := b.addAPI(all.intake.Function)
	b.alarmOnMetrics()
	b.addDashboard()
	return &Turnbook{API: api, URL: url, IntakeQueue: b.queues.intake.Queue, OperatorKey: operatorKey}, nil
}

// addSchedule has neither EventBridge nor Lambda retry a run, because the next one does the same work.
func (b *builder) addSchedule(reconcile awslambda.IFunction) {
	reconcile.ConfigureAsyncInvoke(&awslambda.EventInvokeConfigOptions{
		RetryAttempts: new(0.0),
		MaxEventAge:   duration(stackspec.ReconcileEvery),
	})
	rule := awsevents.NewRule(b.scope, new("Schedule"), &awsevents.RuleProps{
		Schedule: awsevents.Schedule_Rate(duration(stackspec.ReconcileEvery)),
		Targets: &[]awsevents.IRuleTarget{
			awseventstargets.NewLambdaFunction(reconcile, &awseventstargets.LambdaFunctionProps{RetryAttempts: new(0.0)}),
		},
	})
	b.alarmOnSilence(rule)
}

func duration(d time.Duration) awscdk.Duration { return awscdk.Duration_Seconds(new(d.Seconds())) }
