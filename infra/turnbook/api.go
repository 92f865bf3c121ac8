package turnbook

import (
	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsapigateway"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslambda"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsroute53"

	"github.com/turnbook/turnbook/internal/stackspec"
)

func (b *builder) addAPI(intake awslambda.IFunction) (_ awsapigateway.RestApi, url *string) {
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
	b.alarmOnServerErrors(api)
	if b.Domain == nil {
		return api, api.Url()
	}
	b.addDomain(api)
	return api, new("https://" + b.Domain.Name + "/")
}

func (b *builder) addDomain(api awsapigateway.RestApi) {
	domain := api.AddDomainName(new("Domain"), &awsapigateway.DomainNameOptions{
		DomainName:     &b.Domain.Name,
		Certificate:    b.Domain.Certificate,
		EndpointType:   awsapigateway.EndpointType_REGIONAL,
		SecurityPolicy: awsapigateway.SecurityPolicy_TLS_1_2,
	})
	if b.Domain.HostedZoneID == "" {
		return
	}
	awsroute53.NewCfnRecordSet(b.scope, new("DomainRecord"), &awsroute53.CfnRecordSetProps{
		HostedZoneId: &b.Domain.HostedZoneID,
		Name:         &b.Domain.Name,
		Type:         new("A"),
		AliasTarget: &awsroute53.CfnRecordSet_AliasTargetProperty{
			DnsName:      domain.DomainNameAliasDomainName(),
			HostedZoneId: domain.DomainNameAliasHostedZoneId(),
		},
	})
}
