import com.google.protobuf.Empty;
import com.google.protobuf.StringValue;
import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.InsecureServerCredentials;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.ServerServiceDefinition;
import io.grpc.StatusRuntimeException;
import io.grpc.protobuf.ProtoUtils;
import io.grpc.stub.ClientCalls;
import io.grpc.stub.MetadataUtils;
import io.grpc.stub.ServerCalls;
import io.grpc.xds.XdsChannelCredentials;
import io.grpc.xds.XdsServerBuilder;
import io.grpc.xds.XdsServerCredentials;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;

/** The driver for gRPC Java. driver_test.go describes what it reads and prints. */
public final class Driver {
  private static final MethodDescriptor<Empty, StringValue> METHOD =
      MethodDescriptor.newBuilder(
              ProtoUtils.marshaller(Empty.getDefaultInstance()),
              ProtoUtils.marshaller(StringValue.getDefaultInstance()))
          .setType(MethodDescriptor.MethodType.UNARY)
          .setFullMethodName("test.Backend/Name")
          .build();

  public static void main(String[] args) throws IOException {
    Map<String, Channel> channels = new HashMap<>();
    ExecutorService workers = Executors.newCachedThreadPool();
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = input.readLine()) != null; ) {
      String[] words = line.split(" ");
      if (words[0].equals("call")) {
        Channel channel = channels.computeIfAbsent(words[2], Driver::dial);
        workers.execute(() -> System.out.println(words[1] + " " + call(channel)));
      } else {
        workers.execute(() -> serve(words[1], words[2]));
      }
    }
    System.exit(0);
  }

  private static Channel dial(String target) {
    Metadata headers = new Metadata();
    headers.put(Metadata.Key.of("x-caller", Metadata.ASCII_STRING_MARSHALLER), "driver");
    return Grpc.newChannelBuilder(
            target, XdsChannelCredentials.create(InsecureChannelCredentials.create()))
        .intercept(MetadataUtils.newAttachHeadersInterceptor(headers))
        .build();
  }

  private static String call(Channel channel) {
    CallOptions options = CallOptions.DEFAULT.withDeadlineAfter(60, TimeUnit.SECONDS);
    try {
      return "0 "
          + ClientCalls.blockingUnaryCall(channel, METHOD, options, Empty.getDefaultInstance())
              .getValue();
    } catch (StatusRuntimeException e) {
      return e.getStatus().getCode().value() + " " + e.getStatus().toString().replace('\n', ' ');
    }
  }

  private static void serve(String address, String name) {
    ServerServiceDefinition service =
        ServerServiceDefinition.builder(METHOD.getServiceName())
            .addMethod(
                METHOD,
                ServerCalls.asyncUnaryCall(
                    (request, reply) -> {
                      reply.onNext(StringValue.of(name));
                      reply.onCompleted();
                    }))
            .build();
    // An xDS server in Java takes only a port, and binds every address.
    int port = Integer.parseInt(address.substring(address.lastIndexOf(':') + 1));
    try {
      XdsServerBuilder.forPort(port, XdsServerCredentials.create(InsecureServerCredentials.create()))
          .addService(service)
          .build()
          .start();
    } catch (IOException e) {
      e.printStackTrace();
    }
  }
}
