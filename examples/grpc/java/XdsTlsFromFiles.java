import io.grpc.ChannelCredentials;
import io.grpc.TlsChannelCredentials;
import io.grpc.util.AdvancedTlsX509KeyManager;
import io.grpc.xds.XdsCredentialsProvider;
import java.io.File;
import java.io.IOException;
import java.security.GeneralSecurityException;
import java.util.Map;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;

/**
 * Makes gRPC for Java read the files of its bootstrap's "tls" credentials, as the other languages
 * do. gRPC finds this class by META-INF/services, so put that on the class path too.
 */
public final class XdsTlsFromFiles extends XdsCredentialsProvider {
  private static final ScheduledExecutorService RELOADER =
      Executors.newSingleThreadScheduledExecutor(
          task -> {
            Thread thread = new Thread(task, "xds-certificate");
            thread.setDaemon(true);
            return thread;
          });

  @Override
  protected ChannelCredentials newChannelCredentials(Map<String, ?> config) {
    try {
      TlsChannelCredentials.Builder tls =
          TlsChannelCredentials.newBuilder().trustManager(file(config, "ca_certificate_file"));
      if (config.containsKey("certificate_file")) {
        AdvancedTlsX509KeyManager keys = new AdvancedTlsX509KeyManager();
        keys.updateIdentityCredentials(
            file(config, "certificate_file"),
            file(config, "private_key_file"),
            1,
            TimeUnit.MINUTES,
            RELOADER);
        tls.keyManager(keys);
      }
      return tls.build();
    } catch (IOException | GeneralSecurityException e) {
      throw new IllegalStateException("cannot read the files in " + config, e);
    }
  }

  private static File file(Map<String, ?> config, String key) {
    return new File((String) config.get(key));
  }

  @Override
  protected String getName() {
    return "tls";
  }

  @Override
  public boolean isAvailable() {
    return true;
  }

  @Override
  public int priority() {
    return 6; // gRPC's own has 5
  }
}
